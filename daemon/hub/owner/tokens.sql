-- name: create
-- If the device was revoked a moment ago, so is this.
INSERT INTO tokens (id, owner, name, device, generation, public_key, tools, expires_at, revoked)
SELECT %(token)s, owner, %(name)s, id, generation, %(public_key)s, %(tools)s::text[],
       now() + make_interval(secs => %(seconds)s), revoked OR generation <> %(generation)s
FROM devices WHERE id = %(device)s
ON CONFLICT (owner, name) WHERE NOT revoked DO NOTHING

-- name: rotate
UPDATE tokens SET public_key = %(public_key)s WHERE id = %(token)s AND NOT revoked

-- name: revoke
UPDATE tokens SET revoked = true WHERE id = %(token)s

-- name: list
SELECT t.id, t.name, d.name AS device, d.id AS device_id, t.tools, t.created_at, t.expires_at, t.suspended
FROM tokens t JOIN devices d ON d.id = t.device
WHERE t.owner = %(owner)s AND t.device = coalesce(%(device)s, t.device) AND t.name = coalesce(%(name)s, t.name)
  AND NOT t.revoked
ORDER BY t.name
