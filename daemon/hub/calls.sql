-- name: find
SELECT state, write, lineage FROM calls WHERE id = %(call)s AND token = %(token)s
