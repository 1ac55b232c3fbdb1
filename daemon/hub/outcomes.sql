-- name: load
SELECT c.id, c.state, c.code, c.message, c.write, c.masked, c.lineage, c.ended_at, c.authority_digest,
       CASE WHEN c.state NOT IN ('awaiting_approval', 'in_flight') THEN b.result END AS result
FROM calls c LEFT JOIN bodies b ON b.call = c.id
WHERE c.id = %(call)s

-- name: collect
-- It waits for no flush. If a crash loses it, a repeat gets this result again, and runs nothing.
UPDATE calls SET collected = true
WHERE id = %(call)s AND state = %(state)s AND NOT collected AND set_config('synchronous_commit', 'off', true) = 'off'
