-- name: moment
SELECT date_trunc('second', now()), array_agg(name ORDER BY name) FROM migrations

-- name: tables
SELECT t.relname::text
FROM pg_class t JOIN pg_class m ON m.oid = 'migrations'::regclass AND (m.relnamespace, m.relowner) = (t.relnamespace, t.relowner)
WHERE t.relkind = 'r' AND t.relname NOT IN ('migrations', 'pods')
ORDER BY 1

-- name: references
SELECT t.relname::text, c.conname::text, pg_get_constraintdef(c.oid)
FROM pg_constraint c JOIN pg_class t ON t.oid = c.conrelid
JOIN pg_class m ON m.oid = 'migrations'::regclass AND (m.relnamespace, m.relowner) = (t.relnamespace, t.relowner)
WHERE c.contype = 'f'
