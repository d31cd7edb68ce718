-- name: prune_deliveries
-- The recursion hops from tenant to tenant along the index. A row with content can be redriven.
WITH RECURSIVE tenants (name) AS (
    SELECT min(tenant) FROM delivery
    UNION ALL SELECT (SELECT min(tenant) FROM delivery WHERE tenant > name)
    FROM tenants WHERE name IS NOT NULL
), old AS (
    SELECT id, generation FROM tenants, LATERAL (
        SELECT id, generation FROM delivery
        WHERE tenant = name AND accepted_at < %(cutoff)s
          AND finished_at < %(cutoff)s AND outbox_id IS NULL
        ORDER BY accepted_at LIMIT %(batch)s
    ) AS oldest LIMIT %(batch)s
), attempts AS (
    DELETE FROM delivery_attempt WHERE (delivery_id, generation) IN (SELECT * FROM old)
)
DELETE FROM delivery WHERE (id, generation) IN (SELECT * FROM old);

-- name: prune_audit
-- As for deliveries. The last name is null, and stands for the platform's own rows.
WITH RECURSIVE tenants (name) AS (
    SELECT min(tenant) FROM notification_audit
    UNION ALL SELECT (SELECT min(tenant) FROM notification_audit WHERE tenant > name)
    FROM tenants WHERE name IS NOT NULL
)
DELETE FROM notification_audit WHERE ctid = ANY(ARRAY(
    SELECT place FROM tenants, LATERAL (
        (SELECT ctid AS place FROM notification_audit
         WHERE tenant = name AND at < %(cutoff)s LIMIT %(batch)s)
        UNION ALL
        (SELECT ctid FROM notification_audit
         WHERE name IS NULL AND tenant IS NULL AND at < %(cutoff)s LIMIT %(batch)s)
    ) AS oldest LIMIT %(batch)s
));

-- name: prune_receipts
-- Matched or not.
DELETE FROM provider_receipt WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM provider_receipt WHERE received_at < %(cutoff)s LIMIT %(batch)s
));

-- name: prune_rejections
-- Conflicts are among them.
DELETE FROM rejection WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM rejection WHERE rejected_at < %(cutoff)s LIMIT %(batch)s
));

-- name: prune_list_refusals
-- A list goes after its last member, and its refusals first, since they can be many.
DELETE FROM list_refusal WHERE ctid = ANY(ARRAY(
    SELECT list_refusal.ctid FROM list JOIN list_refusal ON list_id = list.id
    WHERE sealed_at < %(cutoff)s AND NOT EXISTS (SELECT FROM delivery WHERE list_id = list.id)
    LIMIT %(batch)s
));

-- name: prune_lists
-- Those that nothing refers to any more.
DELETE FROM list WHERE ctid = ANY(ARRAY(
    SELECT ctid FROM list
    WHERE sealed_at < %(cutoff)s AND NOT EXISTS (SELECT FROM delivery WHERE list_id = list.id)
      AND NOT EXISTS (SELECT FROM list_refusal WHERE list_id = list.id)
    LIMIT %(batch)s
));

-- name: prune_unindexed
-- What the queries above remove, in one pass, for a rebuild's tables. Lists follow it.
WITH deliveries AS (
    DELETE FROM delivery WHERE finished_at < %(cutoff)s AND outbox_id IS NULL
    RETURNING id, generation
), attempts AS (
    DELETE FROM delivery_attempt WHERE (delivery_id, generation) IN (SELECT * FROM deliveries)
), audit AS (
    DELETE FROM notification_audit WHERE at < %(cutoff)s
), receipts AS (
    DELETE FROM provider_receipt WHERE received_at < %(cutoff)s
)
DELETE FROM rejection WHERE rejected_at < %(cutoff)s;
