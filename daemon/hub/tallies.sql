-- name: advance
-- Gives how many calls the mark passed. A pod that finds the mark locked does nothing.
WITH mark AS MATERIALIZED (SELECT reached FROM tally_mark FOR UPDATE SKIP LOCKED),
passed AS MATERIALIZED (
    SELECT * FROM call_tallies
    WHERE id > (SELECT reached FROM mark) AND id < first_id_at(now() - make_interval(secs => %(lag)s))
    ORDER BY id LIMIT %(most)s),
moved AS (UPDATE tally_mark SET reached = (SELECT max(id) FROM passed) WHERE EXISTS (SELECT FROM passed)),
deferred AS (INSERT INTO untallied SELECT id FROM passed WHERE open),
late AS (
    DELETE FROM untallied u
    WHERE EXISTS (SELECT FROM mark) AND NOT (SELECT open FROM call_tallies WHERE id = u.call) RETURNING call),
ended AS (
    SELECT * FROM passed WHERE NOT open
    UNION ALL SELECT * FROM call_tallies WHERE id = ANY(ARRAY(SELECT call FROM late))),
added AS (
    INSERT INTO tallies AS t
    SELECT owner, grain, date_trunc(grain, created_at), device, token, tool,
           sum(succeeded), sum(failed), sum(stopped), sum(doubted), sum(ms), max(ms)
    FROM ended, unnest(%(grains)s::text[]) AS grain
    WHERE created_at > now() - %(kept)s::integer * ('1 ' || grain)::interval
    GROUP BY 1, 2, 3, 4, 5, 6
    ON CONFLICT (owner, grain, period, device, token, tool) DO UPDATE
    SET succeeded = t.succeeded + excluded.succeeded, failed = t.failed + excluded.failed,
        stopped = t.stopped + excluded.stopped, doubted = t.doubted + excluded.doubted,
        total_ms = t.total_ms + excluded.total_ms, slowest_ms = greatest(t.slowest_ms, excluded.slowest_ms))
SELECT count(*) FROM passed

-- name: prune
DELETE FROM tallies t USING owners o, unnest(%(grains)s::text[]) AS g
WHERE t.owner = o.name COLLATE "C" AND t.grain = g COLLATE "C" AND t.period < now() - %(kept)s::integer * ('1 ' || g)::interval

-- name: read
WITH periods AS (
    SELECT date_trunc(%(grain)s::text, now()) - back * ('1 ' || %(grain)s)::interval AS period
    FROM generate_series(0, %(periods)s::integer - 1) AS back),
recent AS (
    (SELECT * FROM call_tallies WHERE owner = %(owner)s AND id > (SELECT reached FROM tally_mark)
     ORDER BY id DESC LIMIT %(most)s)
    UNION ALL SELECT * FROM call_tallies WHERE owner = %(owner)s AND id = ANY(ARRAY(SELECT call FROM untallied))),
parts AS (
    SELECT period, device, token, tool, succeeded, failed, stopped, doubted, total_ms, slowest_ms FROM tallies
    WHERE owner = %(owner)s AND grain = %(grain)s AND period >= (SELECT min(period) FROM periods)
    UNION ALL
    SELECT date_trunc(%(grain)s, created_at), device, token, tool, succeeded, failed, stopped, doubted, ms, ms FROM recent),
sums AS MATERIALIZED (
    SELECT period, sum(succeeded)::bigint AS succeeded, sum(failed)::bigint AS failed, sum(stopped)::bigint AS stopped,
           sum(doubted)::bigint AS doubted, sum(total_ms) AS total_ms, max(slowest_ms) AS slowest_ms
    FROM parts
    WHERE (%(device)s::text IS NULL OR device = %(device)s)
      AND (%(tool)s::text IS NULL OR tool LIKE %(tool)s)
      AND (%(agent)s::text IS NULL OR token = ANY(ARRAY(SELECT id FROM tokens WHERE owner = %(owner)s AND name = %(agent)s)))
    GROUP BY period)
SELECT period, coalesce(succeeded, 0), coalesce(failed, 0), coalesce(stopped, 0), coalesce(doubted, 0),
       coalesce(total_ms, 0), coalesce(slowest_ms, 0)
FROM periods LEFT JOIN sums USING (period) ORDER BY period
