-- Sessions, their messages and their work.

CREATE TABLE tool_lists (
    digest text PRIMARY KEY,
    tools bytea NOT NULL
);

CREATE TABLE sessions (
    id text COLLATE "C" PRIMARY KEY, -- starts with the time, so ids sort by age
    owner text COLLATE "C" NOT NULL,
    device text COLLATE "C" NOT NULL,
    generation integer NOT NULL,
    token text COLLATE "C" NOT NULL,
    lineage text NOT NULL,
    caveats bytea NOT NULL, -- of the token that made it; they bind its calls, whichever ancestor works on it
    connection text COLLATE "C", -- if inbound events made it: their plugin's, and its name for the conversation
    conversation text,
    tools_digest text NOT NULL REFERENCES tool_lists,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX sessions_by_conversation ON sessions (token, connection, conversation) WHERE conversation IS NOT NULL;
CREATE INDEX sessions_by_owner ON sessions (owner, id);
CREATE INDEX sessions_by_tools ON sessions (tools_digest);

-- A session's next step. Its state is never stored: it follows from these counts and times. Every change to a session
-- updates this row, so changes that race take turns on its lock, and each counts from where the last left off.
CREATE TABLE work (
    session text COLLATE "C" PRIMARY KEY REFERENCES sessions ON DELETE CASCADE,
    token text COLLATE "C" NOT NULL,
    lineage text NOT NULL,
    length integer NOT NULL DEFAULT 0, -- of its messages
    open_calls integer NOT NULL DEFAULT 0 CHECK (open_calls >= 0),
    doubts integer NOT NULL DEFAULT 0 CHECK (doubts >= 0), -- its uncertain writes
    woken_at timestamptz, -- when the first message came that no claim has seen
    fence bigint NOT NULL DEFAULT 0,
    lease_until timestamptz, -- the fence is good until then; null if there was no claim, or it was completed
    held boolean NOT NULL DEFAULT false, -- the last claim has neither completed nor handed off
    tries integer NOT NULL DEFAULT 0,
    last_try boolean NOT NULL DEFAULT false,
    touched_at timestamptz NOT NULL DEFAULT now(),
    -- A worker can claim it from then on, so a lease lapses with nothing written.
    due_at timestamptz GENERATED ALWAYS AS (
        CASE WHEN open_calls > 0 OR doubts > 0 OR last_try THEN NULL WHEN held THEN lease_until ELSE woken_at END
    ) STORED
);
CREATE INDEX work_by_due ON work (token, due_at) WHERE due_at IS NOT NULL;

CREATE VIEW session_states AS
SELECT s.*, w.length, w.fence, w.tries, w.touched_at, CASE
    WHEN t.revoked THEN 'ended' -- Revoking a device revokes its tokens.
    WHEN w.doubts > 0 THEN 'manual_recovery'
    WHEN w.open_calls > 0 THEN 'suspended'
    WHEN w.held AND w.lease_until > now() THEN 'running'
    WHEN w.last_try THEN 'set_aside'
    WHEN w.due_at IS NOT NULL THEN 'pending'
    ELSE 'idle' END AS state
FROM sessions s JOIN work w ON w.session = s.id JOIN tokens t ON t.id = s.token;

CREATE TABLE messages (
    session text COLLATE "C" NOT NULL REFERENCES sessions ON DELETE CASCADE,
    seq integer NOT NULL,
    role text NOT NULL,
    content bytea, -- JSON
    -- A message about a call holds how it stood then. Its result is the one in `bodies`.
    call text COLLATE "C",
    state text,
    code text,
    message text,
    has_result boolean NOT NULL DEFAULT false,
    at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (session, seq),
    CHECK ((call IS NULL) <> (content IS NULL))
);
CREATE UNIQUE INDEX one_tool_message ON messages (call) WHERE role = 'tool';
CREATE TRIGGER append_only BEFORE UPDATE ON messages FOR EACH ROW EXECUTE FUNCTION refuse_change();

-- An owner's leave to call a user-only tool once, with these arguments.
CREATE TABLE user_actions (
    id text COLLATE "C" PRIMARY KEY,
    device text COLLATE "C" NOT NULL,
    token text COLLATE "C", -- null for any of the device's
    session text COLLATE "C",
    tool text NOT NULL,
    authority_digest text NOT NULL,
    arguments_digest text NOT NULL,
    author text NOT NULL,
    expires_at timestamptz NOT NULL,
    call text COLLATE "C" -- the one that spent it
);
CREATE INDEX user_actions_unspent ON user_actions (device, arguments_digest) WHERE call IS NULL;

ALTER TABLE calls ADD ref text; -- its caller's own name for it
CREATE INDEX calls_by_session ON calls (session) WHERE session IS NOT NULL;

-- One row if the rows that a call was admitted under still agree with it. The planner inlines this.
CREATE FUNCTION grounds_of(c calls) RETURNS SETOF boolean LANGUAGE sql STABLE AS $$
SELECT true
WHERE EXISTS (SELECT FROM devices d WHERE d.id = c.device AND d.owner = c.owner)
  AND EXISTS (SELECT FROM connections n WHERE n.device = c.device AND n.id = c.connection)
  AND (c.token IS NULL OR EXISTS (
      SELECT FROM tokens t WHERE t.id = c.token AND (t.device, t.generation) = (c.device, c.generation)))
$$;

-- Whether a session's call, if it is still awaited, is awaited by the session and work that it names.
CREATE FUNCTION is_awaited(c calls) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN NOT (c.state = 'in_flight' OR c.state = 'uncertain' AND c.write) OR EXISTS (
        SELECT FROM sessions s JOIN work w ON w.session = s.id
        WHERE s.id = c.session
          AND (s.owner, s.device, s.generation, s.token, s.lineage) = (c.owner, c.device, c.generation, c.token, c.lineage)
          AND (w.token, w.lineage) = (c.token, c.lineage)
          AND CASE c.state WHEN 'in_flight' THEN w.open_calls ELSE w.doubts END > 0);
END $$;

-- Runs in the transaction that admits or moves a session's call. A call gets its one tool message when it first has a
-- known end. If stronger evidence later overturns that, the session gets a correction.
CREATE FUNCTION follow_call() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    was_open boolean := TG_OP = 'UPDATE' AND OLD.state IN ('awaiting_approval', 'in_flight');
    was_doubted boolean := TG_OP = 'UPDATE' AND OLD.state = 'uncertain' AND OLD.write;
    is_open boolean := NEW.state IN ('awaiting_approval', 'in_flight');
    is_doubted boolean := NEW.state = 'uncertain' AND NEW.write;
    ended boolean := NOT (is_open OR is_doubted);
    place integer;
BEGIN
    UPDATE work SET
        open_calls = open_calls + is_open::int - was_open::int,
        doubts = doubts + is_doubted::int - was_doubted::int,
        length = length + ended::int,
        woken_at = CASE WHEN ended THEN coalesce(woken_at, now()) ELSE woken_at END,
        touched_at = now()
    WHERE session = NEW.session
    RETURNING length INTO place;
    IF FOUND AND ended THEN
        INSERT INTO messages (session, seq, role, call, state, code, message, has_result)
        VALUES (NEW.session, place, CASE WHEN TG_OP = 'INSERT' OR was_open OR was_doubted THEN 'tool' ELSE 'correction' END,
                NEW.id, NEW.state, NEW.code, NEW.message, NEW.evidence = 'journal');
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER follow_admission AFTER INSERT ON calls FOR EACH ROW
    WHEN (NEW.session IS NOT NULL) EXECUTE FUNCTION follow_call();
CREATE TRIGGER follow_move AFTER UPDATE OF state ON calls FOR EACH ROW
    WHEN (NEW.session IS NOT NULL AND NEW.state <> OLD.state) EXECUTE FUNCTION follow_call();

-- A waiting worker sleeps until the earliest due time that it saw, so it need only hear of an earlier one.
CREATE FUNCTION announce_work() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('gatepost', 'work:' || NEW.token);
    RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER UPDATE ON work FOR EACH ROW
    WHEN (NEW.due_at < coalesce(OLD.due_at, 'infinity')) EXECUTE FUNCTION announce_work();

-- Ids start with their time in microseconds, so the old rows of a table are a range of its primary key.
CREATE FUNCTION first_id_at(moment timestamptz) RETURNS text LANGUAGE sql IMMUTABLE AS $$
SELECT lpad(to_hex(greatest(extract(epoch FROM moment) * 1000000, 0)::bigint), 13, '0')
$$;

-- Whether a call's body and artifacts can go: it ended before the cutoff, is in no doubt, and no session needs it.
CREATE FUNCTION has_expired(call text, cutoff timestamptz) RETURNS boolean LANGUAGE sql STABLE AS $$
SELECT EXISTS (
    SELECT FROM calls c WHERE c.id = call COLLATE "C" AND c.ended_at < cutoff AND c.state <> 'uncertain'
      AND NOT EXISTS (SELECT FROM sessions s WHERE s.id = c.session))
$$;
