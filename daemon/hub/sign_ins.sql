-- name: clear_expired
DELETE FROM sign_ins WHERE expires_at <= now()

-- name: approver
SELECT digest, device FROM live_approvers
WHERE owner = %(owner)s AND name = %(name)s AND (%(device)s::text IS NULL OR device = %(device)s) AND NOT suspended

-- name: create
WITH known AS (INSERT INTO owners (name) VALUES (%(owner)s) ON CONFLICT DO NOTHING)
INSERT INTO sign_ins (id, owner, device, generation, approver, digest, expires_at)
VALUES (%(id)s, %(owner)s, %(device)s::text, (SELECT generation FROM devices WHERE id = %(device)s), %(approver)s,
        %(digest)s, now() + make_interval(secs => %(seconds)s))
RETURNING (SELECT name FROM devices WHERE id = %(device)s)

-- name: redeem
UPDATE sign_ins
SET digest = %(digest)s, browser = %(browser)s, created_at = now(), expires_at = now() + make_interval(secs => %(seconds)s)
WHERE digest = %(link)s AND browser IS NULL AND id IN (SELECT id FROM live_sign_ins WHERE digest = %(link)s)

-- name: authenticate
SELECT id, owner, device, device_name, approver_name AS approver, token FROM live_sign_ins
WHERE digest = %(digest)s AND browser IS NOT NULL

-- name: list
SELECT id, device_name AS device, approver_name AS approver, browser, created_at, expires_at FROM live_sign_ins
WHERE owner = %(owner)s AND (%(device)s::text IS NULL OR device = %(device)s)
ORDER BY created_at DESC

-- name: end
DELETE FROM sign_ins WHERE id = %(id)s
