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

-- name: keep_older_than_kafka
-- Starts a rebuild's tables with the live rows whose first records Kafka may no longer have.
WITH deliveries AS (
    INSERT INTO {shadow}.delivery SELECT * FROM delivery WHERE accepted_at <= %(log)s
    RETURNING id, generation
), attempts AS (
    INSERT INTO {shadow}.delivery_attempt SELECT * FROM delivery_attempt
    WHERE (delivery_id, generation) IN (SELECT * FROM deliveries)
), lists AS (
    INSERT INTO {shadow}.list SELECT * FROM list WHERE sealed_at <= %(log)s RETURNING id
), refusals AS (
    INSERT INTO {shadow}.list_refusal SELECT * FROM list_refusal
    WHERE list_id IN (SELECT * FROM lists)
), audit AS (
    INSERT INTO {shadow}.notification_audit SELECT * FROM notification_audit WHERE at <= %(log)s
), receipts AS (
    INSERT INTO {shadow}.provider_receipt SELECT * FROM provider_receipt
    WHERE received_at <= %(log)s
)
INSERT INTO {shadow}.rejection SELECT * FROM rejection WHERE rejected_at <= %(rejected)s;

-- name: drop_deleted_content
-- Content that the log says is deleted, even if the changelog's tombstone has not been read yet.
DELETE FROM outbox USING delivery
WHERE outbox.id = delivery.generation || '-' || delivery.id AND delivery.outbox_id IS NULL;

-- name: renumber_kept_rows
-- Rows that are keyed by an offset of the replaced log make way for the new log's offsets.
WITH audit AS (
    UPDATE notification_audit SET log_offset = log_offset - (
        SELECT max(log_offset) - least(min(log_offset), 0) + 1 FROM notification_audit
    )
)
UPDATE provider_receipt SET provider_message_id = provider_message_id || '/' || txid_current()
WHERE delivery_id IS NULL AND provider_message_id ~ '^\d+/\d+$';

-- name: drop_renumbered_repeats
-- Those of them that the new log holds too.
WITH audit AS (
    DELETE FROM notification_audit AS kept USING notification_audit AS replayed
    WHERE kept.log_offset < 0 AND replayed.log_offset >= 0
      AND (kept.log_partition, kept.at, kept.event_type, kept.actor, kept.details)
          = (replayed.log_partition, replayed.at, replayed.event_type, replayed.actor,
             replayed.details)
      AND (kept.tenant, kept.delivery_id)
          IS NOT DISTINCT FROM (replayed.tenant, replayed.delivery_id)
)
DELETE FROM provider_receipt AS kept USING provider_receipt AS replayed
WHERE kept.delivery_id IS NULL AND kept.provider_message_id ~ '^\d+/\d+/\d+$'
  AND replayed.delivery_id IS NULL AND replayed.provider_message_id ~ '^\d+/\d+$'
  AND (kept.tenant, kept.provider, kept.status, kept.received_at)
      = (replayed.tenant, replayed.provider, replayed.status, replayed.received_at);

-- name: lost_until
-- How far back a topic reaches that has replaced another.
SELECT lost_until FROM projector_topic WHERE topic = %s AND lost_until IS NOT NULL;

-- name: note_lost_until
-- So that later rebuilds keep the same rows.
UPDATE projector_topic SET lost_until = %(at)s WHERE topic = %(topic)s;

-- name: consent_is_lost
-- Whether there are suppressions, and the rebuild has found none of them.
SELECT EXISTS (SELECT FROM suppression) AND NOT EXISTS (
    SELECT FROM suppression JOIN {shadow}.suppression AS rebuilt USING (recipient_hash)
) AS lost;
