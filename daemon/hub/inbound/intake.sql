-- name: lock
SELECT pg_advisory_xact_lock(hashtext('inbound'), hashtext(id))::text
FROM (SELECT id FROM devices WHERE id = %(device)s AND serial = %(serial)s FOR SHARE) held

-- name: routes
SELECT connection, token, type, fenced FROM judged_routes WHERE device = %(device)s

-- name: record
INSERT INTO events (owner, device, connection, plugin, id, origin, type, conversation, digest, payload, state)
VALUES (%(owner)s, %(device)s, %(connection)s, %(plugin)s, %(id)s, %(origin)s, %(type)s, %(conversation)s, %(digest)s,
        %(payload)s, %(state)s)
ON CONFLICT DO NOTHING
RETURNING number

-- name: post
INSERT INTO outbox VALUES (%(token)s, %(event)s, %(session)s)
