-- name: set
-- Under a new id, so that it is told of all that stands.
WITH known AS (INSERT INTO owners VALUES (%(owner)s) ON CONFLICT DO NOTHING)
INSERT INTO notice_webhooks (id, owner, device, generation, url, origin, format)
VALUES (%(id)s, %(owner)s, %(device)s, %(generation)s, %(url)s, %(origin)s, %(format)s)
ON CONFLICT (owner, coalesce(device, '')) DO UPDATE SET
    id = excluded.id, generation = excluded.generation, url = excluded.url, origin = excluded.origin,
    format = excluded.format, due_at = now(), failures = 0, failure = NULL

-- name: list
SELECT origin, format, device_name, failure FROM live_notice_webhooks
WHERE owner = %(owner)s AND (%(device)s::text IS NULL OR device = %(device)s)
ORDER BY device_name NULLS FIRST

-- name: webhooks
SELECT * FROM live_notice_webhooks WHERE owner = %(owner)s AND (%(device)s::text IS NULL OR device = %(device)s)

-- name: remove
DELETE FROM notice_webhooks WHERE owner = %(owner)s AND (%(device)s::text IS NULL OR device = %(device)s)
