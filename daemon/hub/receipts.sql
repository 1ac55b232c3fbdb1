-- name: context
SELECT c.kept, (SELECT contract FROM contracts WHERE digest = %(contract)s) FROM calls c WHERE c.id = %(call)s
