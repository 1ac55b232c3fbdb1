-- name: take
UPDATE work w SET fence = fence + 1, held = true, woken_at = NULL, tries = tries + 1, last_try = tries + 1 >= %(tries)s::bigint,
                  lease_until = now() + make_interval(secs => %(lease)s), touched_at = now()
FROM sessions s
WHERE s.id = w.session AND w.session = (
    SELECT session FROM work
    WHERE token = %(token)s AND due_at <= now() AND starts_with(lineage, %(lineage)s)
      AND NOT (SELECT revoked FROM tokens WHERE id = %(token)s)
    ORDER BY due_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED)
RETURNING w.session, w.fence, w.tries, w.length, s.conversation, s.tools_digest

-- name: next_due
SELECT extract(epoch FROM min(due_at) - now())::float8
FROM work WHERE token = %(token)s AND due_at IS NOT NULL AND starts_with(lineage, %(lineage)s)
