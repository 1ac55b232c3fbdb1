-- name: unreported
-- Writes on this pod's devices that no journal has spoken of.
SELECT c.device, c.id, c.link
FROM calls c JOIN devices d ON d.id = c.device AND d.generation = c.generation
WHERE c.write AND c.link IS NOT NULL AND c.reported IS NULL
  AND d.pod = %(pod)s AND c.device = coalesce(%(device)s, c.device)
LIMIT 2000

-- name: take_due
-- Writes that the journal could not resolve. Each is looked for again after twice as long.
UPDATE calls SET due_at = now() + greatest(now() - ended_at, interval '2 seconds')
WHERE id IN (
    SELECT c.id FROM calls c JOIN devices d ON d.id = c.device AND d.generation = c.generation
    WHERE c.state IN ('uncertain', 'reconciled_succeeded', 'reconciled_failed') AND c.write AND c.evidence < 'plugin'
      AND c.reported = 'interrupted' AND c.due_at <= now() AND c.ended_at > now() - interval '1 day'
      AND d.pod = %(pod)s
    LIMIT 16 FOR UPDATE OF c SKIP LOCKED)
RETURNING id, device

-- name: body
SELECT intent, body FROM bodies WHERE call = %(call)s

-- name: find
SELECT state, write, evidence::text FROM calls
WHERE id = %(call)s AND owner = %(owner)s AND device = coalesce(%(device)s, device)
