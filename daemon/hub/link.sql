-- name: connect
-- The runner dropped its last link before it asked for this one, so nothing that was sent on that one can start.
-- If another link has been seen since this one opened, it is this one that the runner dropped.
UPDATE devices SET pod = %(pod)s, link = %(link)s, app_version = %(version)s, confirmed_serial = serial,
                   lease_until = now() + make_interval(secs => %(seconds)s), seen_at = now()
WHERE id = %(device)s AND generation = %(generation)s AND NOT revoked AND seen_at::text IS NOT DISTINCT FROM %(seen)s

-- name: holds
SELECT FROM devices WHERE id = %(device)s AND link = %(link)s

-- name: renew
UPDATE devices SET lease_until = now() + make_interval(secs => %(seconds)s), seen_at = now()
WHERE id = %(device)s AND link = %(link)s AND NOT revoked
RETURNING confirmed_serial >= serial

-- name: confirm
UPDATE devices SET confirmed_serial = %(serial)s
WHERE id = %(device)s AND link = %(link)s AND confirmed_serial < %(serial)s

-- name: disconnect
UPDATE devices SET pod = NULL, link = NULL, serial = serial + 1,
                   lease_until = CASE WHEN %(idle)s THEN now() ELSE lease_until END
WHERE id = %(device)s AND link = %(link)s

-- name: disconnect_all
UPDATE devices SET pod = NULL, link = NULL, serial = serial + 1 WHERE link IS NOT NULL
