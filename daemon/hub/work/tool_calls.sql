-- name: lineage
SELECT lineage FROM calls WHERE id = %(call)s AND token = %(token)s

-- name: artifact
SELECT media_type, data FROM artifacts WHERE call = %(call)s AND name = %(name)s
