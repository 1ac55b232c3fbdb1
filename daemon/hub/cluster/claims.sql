-- name: claim
-- For each claim: whether its serial is stale, and, if it took its row, that row's terms and the seconds left.
WITH asked AS (
    SELECT * FROM jsonb_to_recordset(%(claims)s::jsonb) AS a (
        call text, device text, link text, serial bigint, token text, kept boolean, authority_digest text,
        body_digest text)
), claimed AS (
    UPDATE calls c SET link = a.link
    FROM asked a JOIN devices d ON d.id = a.device AND d.serial = a.serial AND d.link = a.link
    WHERE c.id = a.call AND c.state = 'in_flight' AND c.link IS NULL
      AND (c.device, c.generation, c.kept) = (d.id, d.generation, a.kept) AND c.token IS NOT DISTINCT FROM a.token
      AND (c.authority_digest, c.body_digest) = (a.authority_digest, a.body_digest)
      AND c.due_at > now() AND c.started_at > now() - interval '10 seconds'
    RETURNING c.id, c.terms, extract(epoch FROM c.due_at - now())::float8 AS seconds
)
SELECT a.call, d.serial <> a.serial, claimed.terms, claimed.seconds
FROM asked a JOIN devices d ON d.id = a.device LEFT JOIN claimed ON claimed.id = a.call
