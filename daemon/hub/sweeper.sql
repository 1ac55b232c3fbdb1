-- name: orphans
SELECT c.id, c.due_at <= now()
FROM calls c JOIN tokens t ON t.id = c.token
WHERE c.state = 'awaiting_approval' AND (t.revoked OR c.due_at <= now())

-- name: overdue
-- The runner reports a missed deadline itself, so the hub allows it a moment first.
SELECT c.id, c.device, c.link IS NOT NULL, c.due_at <= now()
FROM calls c JOIN devices d ON d.id = c.device
WHERE c.state = 'in_flight' AND (
    c.due_at <= now() - interval '2 seconds'
    OR c.link IS NULL AND c.started_at <= now() - interval '10 seconds'
    OR c.link IS NOT NULL AND (c.link IS DISTINCT FROM d.link OR d.lease_until <= now()))
LIMIT 5000

-- name: expire
WITH nonces AS (DELETE FROM spent_nonces WHERE expires_at < now()),
     pairings AS (DELETE FROM pairings WHERE expires_at < now())
UPDATE devices SET pod = NULL, link = NULL, serial = serial + 1 WHERE link IS NOT NULL AND lease_until <= now()
