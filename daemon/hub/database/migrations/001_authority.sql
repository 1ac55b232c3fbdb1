-- Who may call what.

CREATE TABLE owners (
    name text PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE pairings (
    secret_digest text PRIMARY KEY,
    owner text NOT NULL REFERENCES owners,
    owner_commands boolean NOT NULL,
    expires_at timestamptz NOT NULL
);

-- Challenges, tickets and other things that work once.
CREATE TABLE spent_nonces (
    nonce text PRIMARY KEY,
    expires_at timestamptz NOT NULL
);

CREATE TABLE devices (
    id text COLLATE "C" PRIMARY KEY,
    owner text NOT NULL REFERENCES owners,
    name text NOT NULL,
    generation integer NOT NULL DEFAULT 1,
    revoked boolean NOT NULL DEFAULT false,
    suspended boolean NOT NULL DEFAULT false,
    owner_commands boolean NOT NULL,
    -- Advances with every change to the device's catalogue, permissions, tokens or link. A call is admitted only
    -- under the serial that its checks saw, so a pod's copy of the authority cannot outlive a change.
    serial bigint NOT NULL DEFAULT 1,
    confirmed_serial bigint NOT NULL DEFAULT 1, -- the runner's fence holds every change up to this one
    pod text,
    link text,
    -- The runner starts nothing after this. It outlasts the link while a call sent on that link may yet start.
    lease_until timestamptz NOT NULL DEFAULT now(),
    app_version text,
    enrolled_at timestamptz NOT NULL DEFAULT now(),
    seen_at timestamptz,
    UNIQUE (owner, name),
    CHECK ((pod IS NULL) = (link IS NULL))
);

-- Kept after a revocation, so that old receipts can still be checked.
CREATE TABLE device_keys (
    device text COLLATE "C" NOT NULL REFERENCES devices,
    generation integer NOT NULL,
    public_key bytea NOT NULL UNIQUE,
    PRIMARY KEY (device, generation)
);

CREATE TABLE connections (
    device text COLLATE "C" NOT NULL REFERENCES devices,
    id text COLLATE "C" NOT NULL,
    name text NOT NULL,
    report bytea NOT NULL, -- the device's own Connection, as JSON
    permission_revision integer NOT NULL DEFAULT 1,
    removed boolean NOT NULL DEFAULT false,
    PRIMARY KEY (device, id)
);

-- Every contract that a call could have been admitted under.
CREATE TABLE contracts (
    digest text PRIMARY KEY,
    contract bytea NOT NULL
);

-- No row means the default: allow a read, ask about a write.
CREATE TABLE permissions (
    device text COLLATE "C" NOT NULL,
    connection text COLLATE "C" NOT NULL,
    tool text NOT NULL,
    rule text NOT NULL CHECK (rule IN ('allow', 'ask', 'deny')),
    until timestamptz,
    basis text, -- what the owner saw when allowing a write; the allowance ends if that changes
    set_by text NOT NULL,
    PRIMARY KEY (device, connection, tool),
    FOREIGN KEY (device, connection) REFERENCES connections
);

CREATE TABLE tokens (
    id text COLLATE "C" PRIMARY KEY,
    owner text NOT NULL REFERENCES owners,
    name text NOT NULL,
    device text COLLATE "C" NOT NULL REFERENCES devices,
    generation integer NOT NULL,
    public_key bytea NOT NULL,
    tools text[] NOT NULL, -- globs over PLUGIN__TOOL
    expires_at timestamptz,
    revoked boolean NOT NULL DEFAULT false,
    suspended boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE UNIQUE INDEX tokens_by_name ON tokens (owner, name) WHERE NOT revoked;
CREATE INDEX tokens_by_device ON tokens (device);

CREATE FUNCTION announce_device() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('gatepost', 'device:' || NEW.id);
    RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER UPDATE OF serial ON devices FOR EACH ROW EXECUTE FUNCTION announce_device();
