-- name: buckets
-- Counts by status, from the newest bucket back, until the budget of index entries is spent.
-- `= ANY` with that ORDER BY leaves the planner only delivery_by_status, which needs no heap.
WITH RECURSIVE walk (start, budget, statuses) AS (
    SELECT %(until)s::timestamptz, %(budget)s::bigint, NULL::jsonb
    UNION ALL
    SELECT start - %(step)s, budget - bucket.total, bucket.statuses
    FROM walk, LATERAL (
        SELECT sum(count)::bigint AS total, jsonb_object_agg(wanted, count) AS statuses
        FROM unnest(%(statuses)s::text[]) AS wanted, LATERAL (
            SELECT count(*) FROM (
                SELECT FROM delivery
                WHERE status = ANY(ARRAY[wanted]) AND tenant = %(tenant)s
                  AND accepted_at >= start - %(step)s AND accepted_at < start
                ORDER BY status, accepted_at LIMIT budget + 1
            ) AS entries
        ) AS counted
    ) AS bucket
    WHERE start > %(since)s AND budget >= 0
)
SELECT start, statuses, budget >= 0 AS complete FROM walk WHERE statuses IS NOT NULL ORDER BY start;

-- name: latencies
-- From request to delivery, among the newest of each bucket. Redriven runs would skew it.
SELECT start, percentile_disc(ARRAY[0.5, 0.95]) WITHIN GROUP (ORDER BY seconds) AS percentiles
FROM generate_series(%(since)s::timestamptz, %(until)s - %(step)s, %(step)s) AS start, LATERAL (
    SELECT run, greatest(0, extract(epoch FROM finished_at - requested_at))::float AS seconds
    FROM delivery
    WHERE status = ANY(ARRAY['delivered']) AND tenant = %(tenant)s
      AND accepted_at >= start AND accepted_at < start + %(step)s
    ORDER BY status DESC, accepted_at DESC LIMIT %(sample)s
) AS newest
WHERE run = 1 GROUP BY start;

-- name: provider_results
-- How the tenant's newest deliveries stand, by the provider that last had each.
SELECT provider,
       count(*) FILTER (WHERE status = 'delivered') AS delivered,
       count(*) FILTER (WHERE status IN ('dead', 'undelivered', 'unknown_timeout')) AS failed,
       count(*) FILTER (WHERE finished_at IS NULL) AS open,
       (array_agg(error_code ORDER BY updated_at DESC) FILTER (
           WHERE error_code IS NOT NULL AND status IN ('failed', 'in_doubt', 'dead', 'undelivered')
       ))[1] AS last_error
FROM (SELECT provider, status, error_code, updated_at, finished_at FROM delivery
      WHERE tenant = %(tenant)s AND accepted_at >= %(since)s
      ORDER BY accepted_at DESC LIMIT %(sample)s) AS newest
WHERE provider IS NOT NULL GROUP BY provider;

-- name: rejections
-- One page of the records that were rejected, newest first. A null tenant is everyone's.
SELECT * FROM rejection
WHERE (%(tenant)s::text IS NULL OR tenant = %(tenant)s)
  AND (%(rejected_at)s::timestamptz IS NULL OR (
      rejected_at <= %(rejected_at)s AND (rejected_at, topic, partition, "offset")
          < (%(rejected_at)s, %(topic)s::text, %(partition)s::numeric, %(offset)s::numeric)))
ORDER BY rejected_at DESC, topic DESC, partition DESC, "offset" DESC LIMIT %(limit)s;

-- name: lists
-- One page of a tenant's lists, newest first.
SELECT id, key, members, sealed_at FROM list
WHERE tenant = %(tenant)s AND (%(sealed_at)s::timestamptz IS NULL OR (
    sealed_at <= %(sealed_at)s AND (sealed_at, id) < (%(sealed_at)s, %(id)s::text)))
ORDER BY sealed_at DESC, id DESC LIMIT %(limit)s;
