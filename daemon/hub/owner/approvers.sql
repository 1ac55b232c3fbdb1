-- name: clear_ended
-- Frees the names of those that ended with their device or token.
DELETE FROM approvers WHERE owner = %(owner)s AND digest NOT IN (SELECT digest FROM live_approvers WHERE owner = %(owner)s)

-- name: create
WITH known AS (INSERT INTO owners (name) VALUES (%(owner)s) ON CONFLICT DO NOTHING)
INSERT INTO approvers (owner, name, digest, device, generation, token)
VALUES (%(owner)s, %(name)s, %(digest)s, %(device)s::text, (SELECT generation FROM devices WHERE id = %(device)s),
        %(token)s)
ON CONFLICT DO NOTHING

-- name: list
SELECT name, device_name AS device, token_name AS agent, created_at, suspended FROM live_approvers
WHERE owner = %(owner)s AND (%(device)s::text IS NULL OR device = %(device)s)
ORDER BY name

-- name: revoke
DELETE FROM approvers WHERE owner = %(owner)s AND name = %(name)s

-- name: authenticate
SELECT owner, name, device, token FROM live_approvers WHERE digest = %(digest)s AND NOT suspended
