-- name: sessions
-- Their work and messages go with them. Being pending saves none: a caller that never claims leaves all its work so.
WITH seen AS (
    SELECT id FROM sessions WHERE id > %(after)s AND id < first_id_at(%(cutoff)s) ORDER BY id LIMIT %(most)s
), gone AS (
    DELETE FROM sessions WHERE id IN (
        SELECT w.session FROM seen JOIN work w ON w.session = seen.id
        WHERE w.touched_at < %(cutoff)s AND w.open_calls = 0 AND w.doubts = 0
          AND NOT (w.held AND w.lease_until > now())
        FOR UPDATE OF w SKIP LOCKED)
)
SELECT count(*), max(id) FROM seen

-- name: tool_lists
WITH seen AS (
    SELECT digest FROM tool_lists WHERE digest > %(after)s ORDER BY digest LIMIT %(most)s
), gone AS (
    DELETE FROM tool_lists WHERE digest IN (
        SELECT digest FROM tool_lists l JOIN seen USING (digest)
        WHERE NOT EXISTS (SELECT FROM sessions WHERE tools_digest = l.digest)
        FOR UPDATE OF l SKIP LOCKED)
)
SELECT count(*), max(digest) FROM seen

-- name: bodies
WITH seen AS (
    SELECT call FROM bodies WHERE call > %(after)s AND call < first_id_at(%(cutoff)s) ORDER BY call LIMIT %(most)s
), gone AS (
    DELETE FROM bodies WHERE call IN (SELECT call FROM seen WHERE has_expired(call, %(cutoff)s))
)
SELECT count(*), max(call) FROM seen

-- name: artifacts
WITH seen AS (
    SELECT call FROM artifacts WHERE call > %(after)s AND call < first_id_at(%(cutoff)s) ORDER BY call LIMIT %(most)s
), gone AS (
    DELETE FROM artifacts WHERE call IN (SELECT call FROM seen WHERE has_expired(call, %(cutoff)s))
)
SELECT count(*), max(call) FROM seen

-- name: user_actions
WITH gone AS (
    DELETE FROM user_actions WHERE id IN (SELECT id FROM user_actions WHERE expires_at < %(cutoff)s LIMIT %(most)s)
    RETURNING true
)
SELECT count(*), '' FROM gone

-- name: events
WITH gone AS (
    DELETE FROM events WHERE number IN (SELECT number FROM events WHERE received_at < %(cutoff)s LIMIT %(most)s)
    RETURNING true
)
SELECT count(*), '' FROM gone

-- name: device_actions
WITH gone AS (
    DELETE FROM device_actions WHERE id IN (SELECT id FROM device_actions WHERE expires_at < %(cutoff)s LIMIT %(most)s)
    RETURNING true
)
SELECT count(*), '' FROM gone
