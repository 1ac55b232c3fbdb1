-- name: gather
-- One pod at a time. A write is given a moment for its journal to resolve it. A token is expiring in the last tenth
-- of its life, or the last three days if that is less; one that was made for an hour or less is meant to expire.
WITH turn AS (
    SELECT pg_try_advisory_xact_lock(hashtextextended('notices', 0)) AS ours
), causes AS (
    SELECT 'approval' AS kind, id AS subject, device, tool AS name FROM calls WHERE state = 'awaiting_approval'
    UNION ALL
    SELECT 'uncertain', id, device, tool FROM calls c
    WHERE state = 'uncertain' AND write AND (
        reported IS NOT NULL OR ended_at < now() - interval '3 seconds')
    UNION ALL
    SELECT 'expiry', id, device, name FROM tokens
    WHERE NOT revoked AND expires_at BETWEEN now() AND now() + interval '3 days'
      AND expires_at - created_at > greatest(interval '1 hour', 10 * (expires_at - now()))
), gone AS (
    DELETE FROM notices WHERE id IN (
        SELECT id FROM notices n
        WHERE (SELECT ours FROM turn) AND kind <> 'withheld'
          AND NOT EXISTS (SELECT FROM causes c WHERE (c.kind, c.subject) = (n.kind, n.subject))
        FOR UPDATE SKIP LOCKED)
)
INSERT INTO notices (kind, subject, device, name)
SELECT * FROM causes c
WHERE (SELECT ours FROM turn) AND NOT EXISTS (SELECT FROM notices n WHERE (c.kind, c.subject) = (n.kind, n.subject))
ON CONFLICT DO NOTHING

-- name: serials
SELECT id, serial FROM devices WHERE id = ANY(%(devices)s::text[])

-- name: withheld
-- A plugin that is not running has yet to say what it offers, so its rows stay.
WITH gone AS (
    DELETE FROM notices WHERE id IN (
        SELECT id FROM notices
        WHERE kind = 'withheld' AND device = %(device)s AND NOT %(withheld)s::jsonb ? subject
          AND split_part(subject, ':', 1) <> ALL(%(unsettled)s::text[])
        ORDER BY id FOR UPDATE)
)
INSERT INTO notices (kind, subject, device, name)
SELECT 'withheld', key, %(device)s, value FROM jsonb_each_text(%(withheld)s::jsonb) ORDER BY value
ON CONFLICT DO NOTHING
