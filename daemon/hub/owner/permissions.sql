-- name: set
-- Setting a rule that already stands changes no row, and so fences no waiting call.
INSERT INTO permissions AS p (device, connection, tool, rule, until, basis, set_by)
VALUES (%(device)s, %(connection)s, %(tool)s, %(rule)s, now() + make_interval(secs => %(seconds)s), %(basis)s, %(who)s)
ON CONFLICT (device, connection, tool) DO UPDATE
SET rule = excluded.rule, until = excluded.until, basis = excluded.basis, set_by = excluded.set_by
WHERE (p.rule, p.until, p.basis) IS DISTINCT FROM (excluded.rule, excluded.until, excluded.basis)
