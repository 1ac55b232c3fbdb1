-- name: waiting
SELECT c.id, c.tool, c.state, c.code, c.message, c.write, t.name AS agent, d.name AS device, c.created_at, c.ended_at,
       c.due_at AS lapses_at, c.lineage <> c.token || '/' AS narrowed, b.intent,
       CASE WHEN %(longest)s::integer IS NULL OR length(b.body) <= %(longest)s THEN b.body END AS body
FROM calls c JOIN bodies b ON b.call = c.id JOIN devices d ON d.id = c.device JOIN tokens t ON t.id = c.token
WHERE c.state = 'awaiting_approval' AND c.owner = %(owner)s AND c.due_at > now()
  AND c.device = coalesce(%(device)s, c.device)
  AND c.token = coalesce(%(token)s, c.token)
  AND c.id = coalesce(%(call)s, c.id)
  AND (%(before)s::text IS NULL OR c.id < %(before)s)
ORDER BY c.id DESC LIMIT %(limit)s

-- name: made_by
SELECT true FROM calls WHERE id = %(call)s AND token = %(token)s
