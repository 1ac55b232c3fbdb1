-- name: device
SELECT d.id, d.owner, d.name, d.generation, d.revoked, d.suspended, d.owner_commands, d.serial, d.pod, d.link,
       d.lease_until > now() AS leased, d.seen_at::text AS seen
FROM devices d WHERE d.id = %(device)s

-- name: connections
SELECT report, permission_revision FROM connections WHERE device = %(device)s AND NOT removed ORDER BY name

-- name: rules
SELECT connection, tool, rule, extract(epoch FROM until)::float8 AS until, basis, set_by
FROM permissions WHERE device = %(device)s

-- name: tokens
SELECT id, name, generation, public_key, tools, extract(epoch FROM expires_at)::float8 AS expires_at, revoked, suspended
FROM tokens WHERE device = %(device)s
