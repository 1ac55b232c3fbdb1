-- name: admit
INSERT INTO calls (id, owner, device, generation, token, lineage, tool, connection, write, kept, authority_digest,
                   body_digest, state, code, message, link, terms, fingerprint, idempotency_key, due_at, started_at,
                   ended_at, session, ref)
SELECT r.id, d.owner, d.id, d.generation, r.token, r.lineage, r.tool, r.connection, r.write IS TRUE, r.kept IS TRUE,
       r.authority_digest, r.body_digest, r.state, r.code, r.message, r.link, decode(r.terms, 'base64'), r.fingerprint,
       r.idempotency_key, now() + make_interval(secs => coalesce(r.seconds, 0)),
       CASE r.state WHEN 'in_flight' THEN clock_timestamp() END,
       CASE r.state WHEN 'failed_before_dispatch' THEN now() END, r.session, r.ref
FROM jsonb_to_recordset(%(rows)s::jsonb) AS r (
    id text, device text, serial bigint, tool text, state text, seconds float8, token text, lineage text,
    connection text, write boolean, kept boolean, authority_digest text, body_digest text, code text, message text,
    link text, terms text, fingerprint text, idempotency_key text, session text, ref text)
-- The limit makes it look each device up. Taking any batch for 100 rows, the planner would read a whole fleet instead.
CROSS JOIN LATERAL (SELECT id, owner, generation FROM devices WHERE id = r.device AND serial = r.serial LIMIT 1) d
RETURNING id
