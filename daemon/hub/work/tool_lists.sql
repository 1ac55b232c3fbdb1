-- name: hold
SELECT true FROM tool_lists WHERE digest = %(digest)s FOR KEY SHARE

-- name: keep
INSERT INTO tool_lists VALUES (%(digest)s, %(tools)s) ON CONFLICT DO NOTHING

-- name: load
SELECT tools FROM tool_lists WHERE digest = %(digest)s
