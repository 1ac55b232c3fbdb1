-- name: waiting
SELECT c.state, c.code, c.device, c.token, c.due_at <= now() AS lapsed, b.intent, b.body
FROM calls c LEFT JOIN bodies b ON b.call = c.id
WHERE c.id = %(call)s AND c.owner = %(owner)s AND c.device = coalesce(%(device)s, c.device)

-- name: approve
WITH approved AS (
    UPDATE calls c SET state = next_state(c.state, 'approved'), link = %(link)s, terms = %(terms)s,
                       started_at = clock_timestamp(), due_at = now() + make_interval(secs => %(seconds)s)
    FROM devices d
    WHERE c.id = %(call)s AND next_state(c.state, 'approved') IS NOT NULL AND c.due_at > now()
      AND d.id = c.device AND d.serial = %(serial)s
    RETURNING c.id, c.state
)
INSERT INTO facts (call, event, state, evidence, author, note)
SELECT id, 'approved', state, 'owner', %(who)s, %(digest)s FROM approved
