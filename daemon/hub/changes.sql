-- name: advance
UPDATE devices SET serial = serial + 1 WHERE id = %(device)s RETURNING serial

-- name: advance_permission
UPDATE connections SET permission_revision = permission_revision + 1 WHERE device = %(device)s AND id = %(connection)s

-- name: in_force
SELECT confirmed_serial >= %(serial)s OR lease_until <= now() FROM devices WHERE id = %(device)s
