-- name: list
SELECT e.number, e.id, e.plugin, e.type, e.conversation, d.name AS device, e.state, e.received_at,
       ARRAY(SELECT t.name FROM outbox o JOIN tokens t ON t.id = o.token WHERE o.event = e.number ORDER BY 1) AS agents
FROM events e JOIN devices d ON d.id = e.device
WHERE e.owner = %(owner)s AND e.device = coalesce(%(device)s, e.device)
  AND e.plugin = coalesce(%(plugin)s, e.plugin) AND e.state = coalesce(%(state)s, e.state)
  AND e.number < coalesce(%(before)s::bigint, 9223372036854775807)
ORDER BY e.number DESC LIMIT %(limit)s

-- name: payload
SELECT payload FROM events WHERE number = %(number)s

-- name: outbox
SELECT number, id, plugin, type, conversation, session, received_at, payload
FROM (
    SELECT e.*, o.session, sum(length(e.payload)) OVER (ORDER BY e.number) - length(e.payload) AS bytes_before
    FROM (SELECT * FROM outbox WHERE token = %(token)s AND event > %(after)s ORDER BY event LIMIT %(limit)s) o
    JOIN events e ON e.number = o.event
) page
WHERE bytes_before < %(bytes)s ORDER BY number
