-- name: session
SELECT s.token, d.name FROM session_states s JOIN devices d ON d.id = s.device
WHERE s.id = %(session)s AND s.owner = %(owner)s AND s.device = coalesce(%(device)s, s.device) AND s.state <> 'ended'

-- name: make
INSERT INTO user_actions (id, device, token, session, tool, authority_digest, arguments_digest, author, expires_at)
VALUES (%(action)s, %(device)s, %(token)s, %(session)s, %(tool)s, %(authority_digest)s, %(arguments_digest)s, %(author)s,
        now() + make_interval(secs => %(seconds)s))
RETURNING expires_at
