-- name: add
-- Something new to work on also gives work that was set aside its tries again.
WITH grown AS (
    UPDATE work SET
        length = length + cardinality(%(roles)s::text[]),
        woken_at = CASE WHEN %(wake)s THEN coalesce(woken_at, now()) ELSE woken_at END,
        tries = CASE WHEN %(wake)s THEN 0 ELSE tries END,
        last_try = last_try AND NOT %(wake)s,
        touched_at = now()
    WHERE session = %(session)s
    RETURNING session, length - cardinality(%(roles)s::text[]) AS before
), added AS (
    INSERT INTO messages (session, seq, role, content)
    SELECT session, before + n, role, substring(%(blob)s::bytea FROM (sum(size) OVER (ORDER BY n))::int - size + 1 FOR size)
    FROM grown, unnest(%(roles)s::text[], %(sizes)s::int[]) WITH ORDINALITY AS m (role, size, n)
)
SELECT true FROM grown

-- name: read
SELECT seq, role, content, call, tool, ref, state, code, message, write, masked FROM (
    SELECT m.seq, m.role, coalesce(m.content, b.result) AS content, m.call, c.tool, c.ref, m.state, m.code, m.message,
           c.write, c.masked,
           sum(octet_length(coalesce(m.content, b.result))) OVER (
               ORDER BY m.seq ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
    FROM messages m LEFT JOIN calls c ON c.id = m.call LEFT JOIN bodies b ON b.call = m.call AND m.has_result
    WHERE m.session = %(session)s AND m.seq > %(after)s AND m.seq <= %(last)s
) page
WHERE coalesce(before, 0) < %(size)s::bigint
ORDER BY seq
