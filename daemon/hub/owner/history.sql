-- name: list
-- The range of ids has no OR, so that a page costs the same at any depth, whichever plan is in use.
SELECT c.id, c.tool, c.state, c.code, c.message, c.write, t.name AS agent, d.name AS device, c.created_at, c.ended_at
FROM calls c JOIN devices d ON d.id = c.device LEFT JOIN tokens t ON t.id = c.token
WHERE c.owner = %(owner)s
  AND c.id >= coalesce(%(call)s::text, '') AND c.id <= coalesce(%(call)s, 'g') AND c.id < coalesce(%(before)s, 'g')
  AND (%(device)s::text IS NULL OR c.device = %(device)s)
  AND (%(states)s::text[] IS NULL OR c.state = ANY(%(states)s))
  AND (%(tool)s::text IS NULL OR c.tool LIKE %(tool)s)
  AND (%(agent)s::text IS NULL OR t.name = %(agent)s)
  AND (%(within)s::float8 IS NULL OR c.created_at > now() - make_interval(secs => %(within)s))
ORDER BY c.id DESC LIMIT %(limit)s

-- name: evidence
SELECT c.id, json_build_object(
    'state', c.state, 'code', c.code, 'message', c.message, 'ended_at', c.ended_at,
    'device_id', c.device, 'generation', c.generation, 'public_key', coalesce(encode(k.public_key, 'hex'), ''),
    'timeline', (
        SELECT coalesce(json_agg(json_build_object(
            'at', f.at, 'event', f.event, 'state', f.state, 'code', f.code, 'evidence', f.evidence,
            'author', f.author, 'note', f.note,
            'receipt', CASE WHEN f.receipt IS NOT NULL THEN json_build_object(
                'payload', convert_from(f.receipt, 'UTF8'), 'signature', encode(f.signature, 'hex')) END
        ) ORDER BY f.at), '[]')
        FROM facts f WHERE f.call = c.id))
FROM calls c LEFT JOIN device_keys k ON (k.device, k.generation) = (c.device, c.generation)
WHERE c.id = ANY(%(calls)s::text[])

-- name: bodies
SELECT body, result FROM bodies WHERE call = %(call)s
