-- name: desktops
SELECT DISTINCT d.id, d.owner FROM notices n JOIN devices d ON d.id = n.device
WHERE n.device = ANY(%(devices)s::text[]) AND 'desktop' <> ALL(n.told) AND NOT d.suspended

-- name: lease_webhooks
-- If the pod dies, another takes over when the lease ends.
UPDATE notice_webhooks SET due_at = now() + interval '30 seconds'
WHERE id IN (
    SELECT w.id FROM notice_webhooks w
    WHERE w.due_at <= now() AND w.id IN (SELECT id FROM live_notice_webhooks) AND EXISTS (
        SELECT FROM notices n JOIN devices d ON d.id = n.device
        WHERE d.owner = w.owner AND d.id = coalesce(w.device, d.id) AND w.id <> ALL(n.told)
          AND NOT (d.revoked AND n.kind = 'withheld'))
    ORDER BY w.due_at LIMIT 32 FOR UPDATE OF w SKIP LOCKED)
RETURNING id

-- name: webhook
SELECT * FROM live_notice_webhooks WHERE id = %(id)s

-- name: release_webhook
-- Each failure doubles the wait, to about twenty minutes.
UPDATE notice_webhooks SET
    failure = %(failure)s::text,
    failures = CASE WHEN %(failure)s::text IS NULL THEN 0 ELSE failures + 1 END,
    due_at = now() + make_interval(
        secs => %(quiet)s::float8 * CASE WHEN %(failure)s::text IS NULL THEN 1 ELSE 2 ^ least(failures, 8) END)
WHERE id = %(id)s

-- name: untold
SELECT n.id, n.kind, n.name, d.name AS device FROM notices n JOIN devices d ON d.id = n.device
WHERE d.owner = %(owner)s AND d.id = coalesce(%(device)s, d.id) AND %(to)s::text <> ALL(n.told)
  AND NOT (d.revoked AND n.kind = 'withheld')
ORDER BY n.id

-- name: told
UPDATE notices SET told = told || %(to)s::text
WHERE id IN (SELECT id FROM notices WHERE id = ANY(%(notices)s::bigint[]) ORDER BY id FOR UPDATE)
