-- name: add
INSERT INTO routes (id, device, connection, token, type) VALUES (%(id)s, %(device)s, %(connection)s, %(token)s, %(type)s)
ON CONFLICT (device, connection, token, type) DO UPDATE SET type = excluded.type
RETURNING id

-- name: list
SELECT id, plugin, type, token_name AS token, device_name AS device, device AS device_id, fenced FROM judged_routes
WHERE owner = %(owner)s AND device = coalesce(%(device)s, device)
ORDER BY device_name, plugin, created_at

-- name: remove
DELETE FROM routes WHERE id = %(id)s
