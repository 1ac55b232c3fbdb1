-- name: list
SELECT d.id, d.name, d.generation, d.revoked, d.suspended, d.owner_commands, d.app_version, d.seen_at,
       d.link IS NOT NULL AND d.lease_until > now() AND NOT d.revoked AND NOT d.suspended AS online,
       encode(k.public_key, 'hex') AS public_key
FROM devices d LEFT JOIN device_keys k ON (k.device, k.generation) = (d.id, d.generation)
WHERE d.owner = %(owner)s AND d.id = coalesce(%(device)s, d.id)
ORDER BY d.revoked, d.name
