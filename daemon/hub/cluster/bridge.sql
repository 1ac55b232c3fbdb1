-- name: ended
SELECT asked.id, coalesce(c.state, 'uncertain'), c.code, c.message, c.reported IS NOT NULL
FROM unnest(%(calls)s::text[]) AS asked (id) LEFT JOIN calls c ON c.id = asked.id
WHERE c.state IS DISTINCT FROM 'in_flight'
