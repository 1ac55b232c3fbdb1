-- name: take_turn
-- Pods join, and keys change, one at a time.
SELECT pg_advisory_xact_lock(8471, 2)

-- name: live
SELECT * FROM live_pods ORDER BY id

-- name: hold
-- If the pod's host vanishes, the server notices within half a minute.
SELECT pg_advisory_lock_shared(8471, 1), set_config('tcp_keepalives_idle', '10', false),
       set_config('tcp_keepalives_interval', '5', false), set_config('tcp_keepalives_count', '3', false)

-- name: forget
DELETE FROM pods WHERE id = %(id)s OR backend = pg_backend_pid() OR id NOT IN (SELECT id FROM live_pods)

-- name: join
INSERT INTO pods VALUES (%(id)s, pg_backend_pid(), %(host)s, %(shares)s, %(service)s, %(key_serial)s)

-- name: report
UPDATE pods SET key_serial = %(key_serial)s WHERE id = %(id)s AND key_serial <> %(key_serial)s

-- name: restoring
SELECT FROM restores
