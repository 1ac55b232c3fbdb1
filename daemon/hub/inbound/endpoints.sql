-- name: create
INSERT INTO webhooks (id, device, generation, connection, repo, secret)
VALUES (%(id)s, %(device)s, %(generation)s, %(connection)s, %(repo)s, %(secret)s)

-- name: find
SELECT * FROM bound_webhooks WHERE id = %(id)s AND ended IS NULL

-- name: list
SELECT * FROM bound_webhooks WHERE owner = %(owner)s AND device = coalesce(%(device)s, device) ORDER BY created_at

-- name: supersede
-- A plugin keeps one hook for each repository, and has just pointed it here.
DELETE FROM webhooks w USING webhooks latest
WHERE latest.id = %(id)s AND w.created_at < latest.created_at
  AND (w.device, w.connection, lower(w.repo)) = (latest.device, latest.connection, lower(latest.repo))

-- name: remove
DELETE FROM webhooks WHERE id = %(id)s
