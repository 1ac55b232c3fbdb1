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
CREATE TRIGGER announce_intent AFTER INSERT ON bodies FOR EACH ROW WHEN (NEW.intent IS NOT NULL)
    EXECUTE FUNCTION announce_intent();

CREATE OR REPLACE FUNCTION announce_call() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('gatepost', 'call:' || NEW.id);
    IF OLD.state IN ('awaiting_approval', 'uncertain') OR NEW.state = 'uncertain' THEN
        PERFORM pg_notify('gatepost', 'attention:' || NEW.owner);
    END IF;
    RETURN NULL;
END $$;
