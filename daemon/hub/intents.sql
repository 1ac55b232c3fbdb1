-- name: lock
SELECT pg_advisory_xact_lock(hashtextextended('intents:' || name, 0))::text FROM unnest(%(names)s::text[]) AS name

-- name: by_key
SELECT id, fingerprint = %(fingerprint)s FROM calls
WHERE token = %(token)s AND idempotency_key = %(key)s AND (state <> 'failed_before_dispatch' OR code = 'denied')

-- name: earlier
-- The call that a repeat would stand for, whether it is in doubt, and whether the repeat does stand for it. One that is
-- in doubt or still open comes first. A session has had its call's result, as a message.
SELECT c.id, c.doubted, c.doubted OR c.undecided OR (
    NOT c.collected AND c.session IS NULL AND c.ended_at > now() - interval '1 hour' AND NOT EXISTS (
        SELECT FROM calls later
        WHERE later.write AND later.connection = c.connection AND later.started_at > c.started_at
          AND later.state <> 'failed_before_dispatch'))
FROM (
    SELECT *, state IN ('awaiting_approval', 'in_flight') AS undecided, state = 'uncertain' AND write AS doubted
    FROM calls WHERE fingerprint = %(fingerprint)s
    ORDER BY doubted DESC, undecided DESC, created_at DESC LIMIT 1
) c

-- name: waiting
SELECT count(*) FROM calls WHERE token = %(token)s AND state = 'awaiting_approval'

-- name: spend_action
UPDATE user_actions SET call = %(call)s WHERE id = (
    SELECT id FROM user_actions
    WHERE device = %(device)s AND arguments_digest = %(arguments_digest)s AND call IS NULL AND expires_at > now()
      AND authority_digest = %(authority_digest)s AND id = coalesce(%(action)s, id)
      AND (token IS NULL OR token = %(token)s) AND (session IS NULL OR session = %(session)s)
    ORDER BY session NULLS LAST, token NULLS LAST, id LIMIT 1 FOR UPDATE SKIP LOCKED)

-- name: keep
INSERT INTO bodies (call, intent, body) VALUES (%(call)s, %(intent)s, %(body)s)
