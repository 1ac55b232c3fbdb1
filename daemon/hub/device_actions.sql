-- name: request
INSERT INTO device_actions (id, device, generation, kind, label, digest, expires_at)
VALUES (%(id)s, %(device)s, %(generation)s, %(kind)s, %(label)s, %(digest)s, now() + make_interval(secs => %(seconds)s))

-- name: list
SELECT id, kind, label, device_name AS device, generation, digest, expires_at, state FROM judged_actions
WHERE owner = %(owner)s AND device = coalesce(%(device)s, device) AND id = coalesce(%(id)s, id)
ORDER BY expires_at DESC LIMIT 200

-- name: claim
UPDATE device_actions SET state = 'claimed' WHERE id = %(id)s AND device = %(device)s AND state = 'requested'

-- name: complete
UPDATE device_actions SET state = 'completed' WHERE id = %(id)s
