-- name: suspended
SELECT * FROM (
    SELECT owner::text, 'device' AS kind, name, NULL AS device FROM devices WHERE suspended AND NOT revoked
    UNION ALL
    SELECT t.owner, 'token', t.name, d.name FROM tokens t JOIN devices d ON d.id = t.device
    WHERE t.suspended AND NOT t.revoked
    UNION ALL
    SELECT owner, 'approver', name, device_name FROM live_approvers WHERE suspended
) s
WHERE owner = coalesce(%(owner)s, owner) AND kind = coalesce(%(kind)s, kind) AND name = coalesce(%(name)s, name)
ORDER BY owner, kind, name

-- name: confirm
WITH tokens AS (
    UPDATE tokens SET suspended = false
    WHERE owner = %(owner)s AND coalesce(%(kind)s, 'token') = 'token' AND name = coalesce(%(name)s, name)
), approvers AS (
    UPDATE approvers SET suspended = false
    WHERE owner = %(owner)s AND coalesce(%(kind)s, 'approver') = 'approver' AND name = coalesce(%(name)s, name)
)
UPDATE devices SET serial = serial + 1,
    suspended = suspended AND NOT (coalesce(%(kind)s, 'device') = 'device' AND name = coalesce(%(name)s, name))
WHERE owner = %(owner)s
