-- Who is signed in to the console, and what wakes its pages.

-- A row starts as a link, and becomes a sign-in when a browser trades the link's secret for its own.
CREATE TABLE sign_ins (
    id text COLLATE "C" PRIMARY KEY,
    owner text NOT NULL REFERENCES owners,
    device text COLLATE "C" REFERENCES devices, -- null for all of the owner's
    generation integer,
    approver text REFERENCES approvers (digest) ON DELETE CASCADE,
    digest text NOT NULL UNIQUE, -- of the link's secret, and then of the browser's
    browser text, -- null until the link is used
    created_at timestamptz NOT NULL DEFAULT now(),
    expires_at timestamptz NOT NULL,
    CHECK ((device IS NULL) = (generation IS NULL))
);

CREATE VIEW live_sign_ins AS
SELECT s.*, d.name AS device_name, a.name AS approver_name, a.token
FROM sign_ins s LEFT JOIN devices d ON d.id = s.device LEFT JOIN live_approvers a ON a.digest = s.approver
WHERE s.expires_at > now() AND s.generation IS NOT DISTINCT FROM d.generation AND d.suspended IS NOT TRUE
  AND (s.approver IS NULL OR NOT a.suspended);

-- `attention:OWNER` says that what waits for the owner has changed. Both ways in fire for kept calls alone, so that
-- a read pays nothing for them.
CREATE FUNCTION announce_intent() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('gatepost', 'attention:' || owner) FROM calls WHERE id = NEW.call AND state = 'awaiting_approval';
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER announce_intent AFTER INSERT ON bodies INITIALLY DEFERRED -- The call's row comes later.
    FOR EACH ROW WHEN (NEW.intent IS NOT NULL) EXECUTE FUNCTION announce_intent();

CREATE OR REPLACE FUNCTION announce_call() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('gatepost', 'call:' || NEW.id);
    IF OLD.state IN ('awaiting_approval', 'uncertain') OR NEW.state = 'uncertain' THEN
        PERFORM pg_notify('gatepost', 'attention:' || NEW.owner);
    END IF;
    RETURN NULL;
END $$;

-- The chart's sums. daemon/hub/tallies.py says how they are kept.
CREATE TABLE tallies (
    owner text COLLATE "C" NOT NULL,
    grain text COLLATE "C" NOT NULL CHECK (grain IN ('hour', 'day')),
    period timestamptz NOT NULL,
    device text COLLATE "C" NOT NULL,
    token text COLLATE "C" NOT NULL,
    tool text COLLATE "C" NOT NULL,
    succeeded bigint NOT NULL,
    failed bigint NOT NULL,
    stopped bigint NOT NULL,
    doubted bigint NOT NULL,
    total_ms float8 NOT NULL, -- of those that succeeded or failed
    slowest_ms float8 NOT NULL,
    PRIMARY KEY (owner, grain, period, device, token, tool)
);

CREATE TABLE tally_mark (reached text COLLATE "C" NOT NULL);
INSERT INTO tally_mark VALUES ('');

CREATE TABLE untallied (call text COLLATE "C" PRIMARY KEY);

-- What one call adds. Once it has ended that never changes, as a reconciled call still counts as doubted.
CREATE VIEW call_tallies AS
SELECT id, owner, created_at, device, coalesce(token, '') AS token,
       CASE WHEN code = 'unknown_tool' THEN '' ELSE left(tool, 128) END AS tool,
       state IN ('awaiting_approval', 'in_flight') AS open,
       (state = 'succeeded')::integer AS succeeded,
       (state = 'failed')::integer AS failed,
       (state = 'failed_before_dispatch')::integer AS stopped,
       (state IN ('uncertain', 'reconciled_succeeded', 'reconciled_failed'))::integer AS doubted,
       coalesce(CASE WHEN state IN ('succeeded', 'failed') THEN 1000 * date_part('epoch', ended_at - started_at) END, 0) AS ms
FROM calls;
