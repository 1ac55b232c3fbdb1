-- name: ended
SELECT id, state, code, message, reported IS NOT NULL FROM calls WHERE id = ANY (%(calls)s::text[]) AND state <> 'in_flight'
