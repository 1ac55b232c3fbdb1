-- name: find
SELECT id, lineage, caveats, conversation, tools_digest, length, state
FROM session_states WHERE id = %(session)s AND token = %(token)s

-- name: by_conversation
SELECT id FROM sessions WHERE token = %(token)s AND connection = %(connection)s AND conversation = %(conversation)s

-- name: create
WITH made AS (
    INSERT INTO sessions (id, owner, device, generation, token, lineage, caveats, connection, conversation, tools_digest)
    SELECT %(session)s, owner, device, generation, id, %(lineage)s, %(caveats)s, %(connection)s, %(conversation)s, %(digest)s
    FROM tokens WHERE id = %(token)s
    ON CONFLICT (token, connection, conversation) WHERE conversation IS NOT NULL DO NOTHING
    RETURNING id, token, lineage
)
INSERT INTO work (session, token, lineage) SELECT * FROM made RETURNING session

-- name: refresh
UPDATE sessions SET tools_digest = %(digest)s WHERE id = %(session)s
