-- name: move
-- Applies each move that its call's row allows, with its fact, result and artifacts. Bytes come as spans of one blob.
-- For a session's call, the trigger `follow_move` then writes the tool message and wakes the work.
-- `calls` repeats the moves' ids. Without it, a table of under some ten thousand rows is hashed whole for every batch.
WITH moved AS (
    UPDATE calls c SET
        state = next_state(c.state, m.event),
        code = m.code,
        message = m.message,
        masked = m.masked IS TRUE,
        evidence = CASE WHEN m.event = 'interrupted' THEN c.evidence ELSE m.evidence END,
        reported = CASE WHEN m.evidence = 'journal' THEN m.event ELSE c.reported END,
        collected = false,
        ended_at = now(),
        due_at = now()
    FROM jsonb_to_recordset(%(moves)s::jsonb) AS m (
        call text, event text, evidence evidence, code text, message text, author text, note text, only_from text,
        masked boolean, bodiless boolean, device text, generation integer, link text, authority_digest text,
        body_digest text, receipt_at integer, signature_size integer, receipt_size integer, result_size integer,
        artifacts jsonb)
    WHERE c.id = m.call AND c.id = ANY(%(calls)s::text[])
      AND next_state(c.state, m.event) IS NOT NULL
      AND c.state = coalesce(m.only_from, c.state)
      AND CASE
          WHEN m.event = 'closed' THEN c.link IS NULL
          WHEN c.state = 'in_flight' THEN c.link IS NOT NULL AND m.bodiless IS NOT TRUE
          ELSE c.write AND m.evidence > c.evidence AND c.reported IS DISTINCT FROM m.event END
      -- A receipt must agree with the call, and with the rows that the call was admitted under.
      AND (m.evidence <> 'journal' OR (
          (c.device, c.generation, c.link) = (m.device, m.generation, m.link)
          AND (m.authority_digest IS NULL OR (c.authority_digest, c.body_digest) = (m.authority_digest, m.body_digest))
          AND EXISTS (SELECT FROM grounds_of(c)) AND (c.session IS NULL OR is_awaited(c))))
    RETURNING c.id, c.state, c.write, c.kept, c.device, m.event, m.code, m.evidence, m.author, m.note, m.receipt_at,
              m.signature_size, m.receipt_size, m.result_size, m.artifacts, c.started_at
), facts AS (
    INSERT INTO facts (call, event, state, code, evidence, author, note, signature, receipt)
    SELECT id, event, state, code, evidence, author, note, substring(%(blob)s::bytea FROM receipt_at FOR signature_size),
           substring(%(blob)s::bytea FROM receipt_at + signature_size FOR receipt_size)
    FROM moved
)
-- The seventh column says that the state is new. Its subquery sees the row as it was before this statement.
SELECT id, state, write, kept, device, date_part('epoch', now() - started_at),
       state <> 'uncertain' OR (SELECT was.state FROM calls was WHERE was.id = moved.id) <> 'uncertain',
       CASE WHEN kept OR artifacts IS NOT NULL THEN keep_output(
           id, substring(%(blob)s::bytea FROM receipt_at + signature_size + receipt_size FOR result_size),
           artifacts, %(blob)s::bytea) END
FROM moved

-- name: unmoved
-- For receipts that moved nothing: those that fit their calls all the same. The hub stops asking about these.
UPDATE calls c SET reported = coalesce(c.reported, m.event)
FROM jsonb_to_recordset(%(moves)s::jsonb) AS m (
    call text, event text, device text, generation integer, link text, authority_digest text, body_digest text)
WHERE c.id = m.call AND c.id = ANY(%(calls)s::text[])
  AND c.state <> 'in_flight' AND (c.device, c.generation, c.link) = (m.device, m.generation, m.link)
  AND (m.authority_digest IS NULL OR (c.authority_digest, c.body_digest) = (m.authority_digest, m.body_digest))
  AND EXISTS (SELECT FROM grounds_of(c)) AND (c.session IS NULL OR is_awaited(c))
RETURNING c.id, c.state, c.write, c.kept, c.device, NULL::float8, false
