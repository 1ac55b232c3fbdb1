-- name: lock_token
SELECT pg_advisory_xact_lock(hashtextextended('intents:' || %(token)s, 0))::text

-- name: by_key
SELECT id, fingerprint = %(fingerprint)s FROM calls
WHERE token = %(token)s AND idempotency_key = %(key)s AND (state <> 'failed_before_dispatch' OR code = 'denied')

-- name: earlier
-- The call that a repeat would stand for, and whether it does. One that is still open or in doubt comes first.
SELECT c.id, c.undecided OR (
    NOT c.collected AND c.ended_at > now() - interval '1 hour' AND NOT EXISTS (
        SELECT FROM calls later
        WHERE later.write AND later.connection = c.connection AND later.started_at > c.started_at
          AND later.state <> 'failed_before_dispatch'))
FROM (
    SELECT *, state IN ('awaiting_approval', 'in_flight') OR (state = 'uncertain' AND write) AS undecided
    FROM calls WHERE fingerprint = %(fingerprint)s
    ORDER BY undecided DESC, created_at DESC LIMIT 1
) c

-- name: waiting
SELECT count(*) FROM calls WHERE token = %(token)s AND state = 'awaiting_approval'

-- name: keep
INSERT INTO bodies (call, intent, body) VALUES (%(call)s, %(intent)s, %(body)s)
