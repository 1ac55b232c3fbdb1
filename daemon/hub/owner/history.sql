-- name: list
-- The range of ids has no OR, so that a page costs the same at any depth, whichever plan is in use. Unusual states
-- have an index of their own. `within` is also put as an id, with an hour to spare for a pod's clock.
WITH matching AS NOT MATERIALIZED (
    SELECT id, tool, state, code, message, write, token, device, created_at, ended_at FROM calls
    WHERE owner = %(owner)s
      AND id >= greatest(%(after)s::text COLLATE "C", first_id_at(greatest('epoch', now() - make_interval(secs => coalesce(%(within)s::float8, 4e9) + 3600))))
      AND id < coalesce(%(before)s, 'g')
      AND (%(device)s::text IS NULL OR device = %(device)s)
      AND (%(tool)s::text IS NULL OR tool LIKE %(tool)s)
      AND (%(agent)s::text IS NULL OR token = ANY(ARRAY(SELECT id FROM tokens WHERE owner = %(owner)s AND name = %(agent)s)))
      AND (%(within)s IS NULL OR created_at > now() - make_interval(secs => %(within)s))
      AND (write OR NOT %(writes)s))
SELECT c.id, c.tool, c.state, c.code, c.message, c.write, (SELECT name FROM tokens WHERE id = c.token) AS agent,
       (SELECT name FROM devices WHERE id = c.device) AS device, c.created_at, c.ended_at
FROM (
    (SELECT * FROM matching WHERE NOT %(unusual)s AND (%(states)s::text[] IS NULL OR state = ANY(%(states)s))
     ORDER BY id DESC LIMIT %(limit)s)
    UNION ALL
    SELECT m.* FROM unnest(%(states)s::text[]) AS chosen, LATERAL (
        SELECT * FROM matching WHERE state = chosen AND state NOT IN ('in_flight', 'succeeded')
        ORDER BY id DESC LIMIT %(limit)s) m
    WHERE %(unusual)s
    ORDER BY id DESC LIMIT %(limit)s
) c ORDER BY c.id DESC

-- name: find
SELECT c.id, c.tool, c.state, c.code, c.message, c.write, t.name AS agent, d.name AS device, c.created_at, c.ended_at
FROM calls c JOIN devices d ON d.id = c.device LEFT JOIN tokens t ON t.id = c.token
WHERE c.id = %(call)s AND c.owner = %(owner)s AND c.device = coalesce(%(device)s, c.device)

-- name: horizon
SELECT id FROM calls WHERE owner = %(owner)s AND id < coalesce(%(before)s, 'g') ORDER BY id DESC OFFSET %(depth)s LIMIT 1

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
