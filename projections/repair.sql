-- name: stories
-- The newest deliveries that an id, a key, a provider's id or a recipient names. Null matches none.
WITH named AS (
    SELECT id, generation FROM delivery WHERE id = %(id)s
    UNION SELECT id, generation FROM delivery WHERE idempotency_key = %(key)s
    UNION (SELECT id, generation FROM delivery
           WHERE provider_message_id = %(message_id)s
             AND (%(tenant)s::text IS NULL OR tenant = %(tenant)s) LIMIT 1000)
    UNION SELECT id, generation FROM provider_receipt AS receipt JOIN delivery ON id = delivery_id
          WHERE receipt.provider_message_id = %(message_id)s
    UNION SELECT id, generation FROM unnest(%(hashes)s::text[]) AS hash, LATERAL (
              SELECT id, generation FROM delivery WHERE recipient_hash = hash
              ORDER BY accepted_at DESC LIMIT %(limit)s) AS latest
    UNION SELECT id, generation FROM delivery WHERE cascade_recipients && %(hashes)s::text[]
), newest AS (
    SELECT id, generation, accepted_at, snapshot, duplicates, timeline, list_id, list_line
    -- OFFSET 0 keeps the planner from walking a tenant's whole history in search of the newest.
    FROM named AS name (named_id, named_generation), LATERAL (
        SELECT * FROM delivery WHERE (id, generation) = (named_id, named_generation) OFFSET 0
    ) AS found
    WHERE %(tenant)s::text IS NULL OR tenant = %(tenant)s
    ORDER BY accepted_at DESC LIMIT %(limit)s
)
SELECT accepted_at, snapshot, duplicates, list_id, list_line,
       (SELECT key FROM list WHERE list.id = list_id) AS list_key,
       timeline || (
           SELECT coalesce(jsonb_agg(entry), '[]')
           FROM delivery_attempt AS attempt, jsonb_array_elements(status_timeline) AS entry
           WHERE (attempt.delivery_id, attempt.generation) = (newest.id, newest.generation)
       ) AS timeline
FROM newest;

-- name: recent_rejections_by_id
-- A rejection's answer carries an id that no column holds, so only the latest are searched.
SELECT * FROM (SELECT * FROM rejection ORDER BY rejected_at DESC LIMIT 50000) AS recent
WHERE (%(tenant)s::text IS NULL OR tenant = %(tenant)s)
  AND %(id)s = left(encode(sha256(
      convert_to(tenant, 'UTF8') || '\x00'::bytea || convert_to(idempotency_key, 'UTF8')
  ), 'hex'), 32)
ORDER BY rejected_at DESC LIMIT 20;

-- name: snapshots_by_id
-- The state of each notification's newest generation.
SELECT DISTINCT ON (id) snapshot FROM delivery
WHERE id = ANY(%(ids)s::text[]) AND (%(tenant)s::text IS NULL OR tenant = %(tenant)s)
ORDER BY id, generation DESC;

-- name: failed_snapshots
-- The state of each failed notification that a redrive's filter matches, oldest first.
SELECT snapshot FROM delivery
WHERE status = ANY(%(statuses)s::text[]) AND finished_at <= %(until)s
  AND (%(since)s::timestamptz IS NULL OR finished_at >= %(since)s)
  AND (%(tenant)s::text IS NULL OR tenant = %(tenant)s)
  AND (%(error)s::text IS NULL OR error_code = %(error)s)
  AND (%(provider)s::text IS NULL OR provider = %(provider)s
       OR tenant || '/' || provider = ANY(%(aliases)s::text[]))
  AND (%(channel)s::text IS NULL OR channel = %(channel)s)
ORDER BY accepted_at;

-- name: content_of_recipient
-- The notifications that still have content for a recipient, at any step of a fallback chain.
SELECT DISTINCT id FROM delivery
WHERE (recipient_hash = %(hash)s OR cascade_recipients @> ARRAY[%(hash)s::text])
  AND outbox_id IS NOT NULL AND requested_at <= %(cutoff)s;

-- name: rehearsal_deliveries
-- Every generation of these notifications.
SELECT snapshot FROM delivery WHERE id = ANY(%(ids)s::text[]);

-- name: rehearsal_rejections
-- Which records of one offset range of a request topic were rejected.
SELECT "offset", code, rejected_at FROM rejection
WHERE topic = %(topic)s AND partition = %(partition)s AND "offset" BETWEEN %(first)s AND %(last)s;

-- name: rehearsal_suppressions
-- These recipients' suppressions and preferences.
SELECT * FROM suppression WHERE recipient_hash = ANY(%(hashes)s::text[]);

-- name: erasure_rules
-- Erasures by recipient that can cover a request made since a time.
SELECT details -> 'rule' AS rule FROM notification_audit
WHERE tenant = ANY(%(tenants)s::text[]) AND at >= %(since)s
  AND event_type = 'NOTIF_CANCEL_BY_FILTER' AND details -> 'rule' -> 'erase' = 'true';

-- name: any_row_of_tenant
-- One row if this database has any of a tenant's deliveries.
SELECT 1 AS found FROM delivery WHERE tenant = %(tenant)s LIMIT 1;
