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

-- name: lost_consent
-- What is in force here and unknown to the changelog, but for tenants of other databases.
SELECT (
    SELECT count(*) FROM suppression
    WHERE tenant <> ALL(%s::text[]) AND (expires_at IS NULL OR expires_at > now()) AND NOT EXISTS (
        SELECT FROM live_key
        WHERE name = concat_ws('/', recipient_hash, reason, scope, category) COLLATE "default"
    )
) AS suppressions, (
    SELECT count(*) FROM pause WHERE NOT EXISTS (SELECT FROM live_key WHERE name = key)
) AS pauses;
