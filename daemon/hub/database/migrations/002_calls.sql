-- Calls and what became of them. There are no foreign keys here: each would lock a device's row for every call.
-- Admission and settlement join those rows themselves.

CREATE TYPE evidence AS ENUM ('hub', 'owner', 'plugin', 'journal'); -- weakest first

-- protocol/states.py holds the same table, and a test keeps them equal.
CREATE FUNCTION next_state(state text, event text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
SELECT CASE
    WHEN state = 'in_flight' THEN CASE event
        WHEN 'succeeded' THEN 'succeeded'
        WHEN 'failed' THEN 'failed'
        WHEN 'interrupted' THEN 'uncertain'
        WHEN 'never_dispatched' THEN 'failed_before_dispatch'
        WHEN 'closed' THEN 'failed_before_dispatch' END
    WHEN state = 'awaiting_approval' THEN CASE event
        WHEN 'approved' THEN 'in_flight'
        WHEN 'closed' THEN 'failed_before_dispatch' END
    WHEN state = 'uncertain' AND event = 'interrupted' THEN 'uncertain'
    WHEN state IN ('uncertain', 'reconciled_succeeded', 'reconciled_failed') THEN CASE
        WHEN event IN ('succeeded', 'proved_done') THEN 'reconciled_succeeded'
        WHEN event IN ('failed', 'never_dispatched', 'proved_not_done') THEN 'reconciled_failed' END
END
$$;

CREATE TABLE calls (
    id text COLLATE "C" PRIMARY KEY, -- starts with the time, so ids sort by age
    owner text COLLATE "C" NOT NULL,
    device text COLLATE "C" NOT NULL,
    generation integer NOT NULL,
    token text COLLATE "C", -- null for the hub's own calls: probes and reconcile tools
    lineage text, -- the path from that root token to the narrowed one that called
    session text COLLATE "C",
    tool text NOT NULL, -- PLUGIN__TOOL
    connection text COLLATE "C",
    write boolean NOT NULL,
    masked boolean NOT NULL DEFAULT false, -- the device hid a secret in its result
    kept boolean NOT NULL, -- its body and result are in `bodies`
    authority_digest text,
    body_digest text,
    state text NOT NULL,
    code text,
    message text,
    evidence evidence NOT NULL DEFAULT 'hub',
    reported text, -- what the device's journal last said
    link text, -- the link that claimed it; once set, only its device can say that it did not run
    terms bytea, -- the approval and path caveats that its capability binds
    fingerprint text, -- of an intent's root token, tool and arguments: what makes a repeat
    idempotency_key text, -- the digest of the caller's own
    collected boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now(),
    due_at timestamptz NOT NULL, -- when its approval lapses, or its deadline passes
    started_at timestamptz,
    ended_at timestamptz,
    CHECK (state <> 'awaiting_approval' OR link IS NULL),
    CHECK (state <> 'in_flight' OR NOT write OR terms IS NOT NULL)
);
CREATE INDEX calls_by_owner ON calls (owner, id);
CREATE INDEX calls_waiting ON calls (token) WHERE state = 'awaiting_approval';
CREATE INDEX calls_in_flight ON calls (device) WHERE state = 'in_flight';
CREATE INDEX calls_by_state ON calls (state, owner, id) WHERE state NOT IN ('in_flight', 'succeeded');
CREATE INDEX calls_by_fingerprint ON calls (fingerprint, id) WHERE fingerprint IS NOT NULL;
CREATE INDEX writes_by_connection ON calls (connection, started_at) WHERE write AND started_at IS NOT NULL;
CREATE INDEX writes_unreported ON calls (device) WHERE write AND link IS NOT NULL AND reported IS NULL;
CREATE UNIQUE INDEX calls_by_key ON calls (token, idempotency_key)
    WHERE idempotency_key IS NOT NULL AND (state <> 'failed_before_dispatch' OR code = 'denied');

CREATE TABLE bodies (
    call text COLLATE "C" PRIMARY KEY,
    intent bytea,
    body bytea NOT NULL,
    result bytea
);

CREATE TABLE artifacts (
    call text COLLATE "C" NOT NULL,
    name text NOT NULL,
    media_type text NOT NULL,
    sha256 text NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (call, name)
);

-- One row for each move of a call after its admission.
CREATE TABLE facts (
    call text COLLATE "C" NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp(),
    event text NOT NULL,
    state text NOT NULL,
    code text,
    evidence evidence NOT NULL,
    author text,
    note text,
    receipt bytea,
    signature bytea
);
CREATE INDEX facts_by_call ON facts (call);

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'this part of % never changes', TG_TABLE_NAME USING ERRCODE = 'integrity_constraint_violation';
END $$;
CREATE TRIGGER append_only BEFORE UPDATE ON facts FOR EACH ROW EXECUTE FUNCTION refuse_change();
CREATE TRIGGER immutable BEFORE UPDATE OF call, intent, body ON bodies FOR EACH ROW EXECUTE FUNCTION refuse_change();

-- Whoever waits for a kept call may be on any pod.
CREATE FUNCTION announce_call() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('gatepost', 'call:' || NEW.id);
    RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER UPDATE OF state ON calls FOR EACH ROW WHEN (NEW.kept) EXECUTE FUNCTION announce_call();
