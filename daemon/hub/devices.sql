-- name: pair
WITH known AS (INSERT INTO owners (name) VALUES (%(owner)s) ON CONFLICT DO NOTHING)
INSERT INTO pairings VALUES (%(digest)s, %(owner)s, %(owner_commands)s, now() + make_interval(secs => %(seconds)s))

-- name: use_pairing
DELETE FROM pairings WHERE secret_digest = %(digest)s AND expires_at > now() RETURNING owner, owner_commands

-- name: enrol
-- A name is free again once its device is revoked. The generation stays advanced, so no old token comes back to life.
INSERT INTO devices (id, owner, name, owner_commands) VALUES (%(device)s, %(owner)s, %(name)s, %(owner_commands)s)
ON CONFLICT (owner, name) DO UPDATE
SET revoked = false, suspended = false, owner_commands = excluded.owner_commands, serial = devices.serial + 1
WHERE devices.revoked
RETURNING id, generation

-- name: add_key
INSERT INTO device_keys VALUES (%(device)s, %(generation)s, %(public_key)s) ON CONFLICT DO NOTHING

-- name: key
SELECT public_key FROM device_keys WHERE device = %(device)s AND generation = %(generation)s

-- name: revoke
WITH revoked AS (
    UPDATE devices SET revoked = true, generation = generation + 1 WHERE id = %(device)s AND NOT revoked
), ended AS (
    UPDATE tokens SET revoked = true WHERE device = %(device)s AND NOT revoked
)
DELETE FROM permissions WHERE device = %(device)s AND rule = 'allow'
