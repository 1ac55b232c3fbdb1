-- name: create
INSERT INTO webhooks (id, device, generation, connection, repo, secret)
VALUES (%(id)s, %(device)s, %(generation)s, %(connection)s, %(repo)s, %(secret)s)

-- name: find
SELECT * FROM bound_webhooks WHERE id = %(id)s AND ended IS NULL

-- name: list
SELECT * FROM bound_webhooks WHERE owner = %(owner)s AND device = coalesce(%(device)s, device) ORDER BY created_at

-- name: remove
DELETE FROM webhooks WHERE id = %(id)s
