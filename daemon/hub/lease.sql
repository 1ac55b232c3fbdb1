-- name: store_connections
WITH reported AS (
    SELECT id, name, convert_to(report, 'UTF8') AS report
    FROM jsonb_to_recordset(%(connections)s::jsonb) AS r (id text, name text, report text)
), gone AS (
    UPDATE connections SET removed = true
    WHERE device = %(device)s AND NOT removed AND id NOT IN (SELECT id FROM reported)
)
INSERT INTO connections (device, id, name, report) SELECT %(device)s, id, name, report FROM reported
ON CONFLICT (device, id) DO UPDATE SET name = excluded.name, report = excluded.report, removed = false
WHERE connections.removed OR connections.report <> excluded.report

-- name: store_contracts
INSERT INTO contracts
SELECT key, convert_to(value, 'UTF8') FROM jsonb_each_text(%(contracts)s::jsonb) ORDER BY key
ON CONFLICT DO NOTHING
