-- name: change
UPDATE work SET
    held = held AND %(change)s::text IN ('none', 'lease'),
    tries = CASE WHEN %(change)s IN ('none', 'lease') THEN tries ELSE 0 END,
    last_try = last_try AND %(change)s IN ('none', 'lease'),
    lease_until = CASE %(change)s
        WHEN 'complete' THEN NULL WHEN 'lease' THEN now() + make_interval(secs => %(lease)s) ELSE lease_until END,
    touched_at = now()
WHERE session = %(session)s AND token = %(token)s AND starts_with(lineage, %(lineage)s)
  AND CASE WHEN %(fence)s::bigint IS NULL THEN lease_until IS NULL
           ELSE fence = %(fence)s AND lease_until > clock_timestamp() END
  AND (doubts = 0 OR %(change)s <> 'hand_off')

-- name: explain
SELECT fence, doubts FROM work WHERE session = %(session)s AND token = %(token)s AND starts_with(lineage, %(lineage)s)
