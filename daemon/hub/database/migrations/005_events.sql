-- Inbound events, whose work they become, and the endpoints that take webhooks.

CREATE TABLE routes (
    id text COLLATE "C" PRIMARY KEY,
    device text COLLATE "C" NOT NULL,
    connection text COLLATE "C" NOT NULL,
    token text COLLATE "C" NOT NULL REFERENCES tokens,
    type text NOT NULL, -- a glob over the event's type
    created_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (device, connection, token, type),
    FOREIGN KEY (device, connection) REFERENCES connections
);

-- `fenced` says why a route makes no work now, and is null if it does.
CREATE VIEW judged_routes AS
SELECT r.*, d.owner, d.name AS device_name, c.name AS plugin, t.name AS token_name, CASE
    WHEN t.generation <> d.generation THEN 'its device was revoked'
    WHEN t.revoked THEN 'its token was revoked'
    WHEN t.expires_at <= now() THEN 'its token has expired'
    WHEN t.suspended OR d.suspended THEN 'it is suspended since a restore'
    WHEN c.removed THEN 'its plugin was removed' END AS fenced
FROM routes r
JOIN devices d ON d.id = r.device
JOIN connections c ON (c.device, c.id) = (r.device, r.connection)
JOIN tokens t ON t.id = r.token;

CREATE TABLE events (
    -- A device's events are numbered and committed under one lock, so none appears behind a reader's cursor.
    number bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    owner text COLLATE "C" NOT NULL,
    device text COLLATE "C" NOT NULL,
    connection text COLLATE "C" NOT NULL,
    plugin text NOT NULL,
    id text COLLATE "C" NOT NULL, -- the plugin's own
    origin text COLLATE "C", -- the digest of the webhook payload that it was read from
    type text NOT NULL,
    conversation text NOT NULL,
    digest text NOT NULL, -- of what the device submitted
    payload bytea NOT NULL,
    state text NOT NULL CHECK (state IN ('routed', 'no_route', 'fenced')),
    received_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (device, connection, id)
);
CREATE UNIQUE INDEX events_by_origin ON events (device, connection, origin) WHERE origin IS NOT NULL;
CREATE INDEX events_by_owner ON events (owner, number);
CREATE INDEX events_by_age ON events (received_at);

-- One row for each token that an event was routed to.
CREATE TABLE outbox (
    token text COLLATE "C" NOT NULL,
    event bigint NOT NULL REFERENCES events ON DELETE CASCADE,
    session text COLLATE "C" NOT NULL,
    PRIMARY KEY (token, event)
);
CREATE INDEX outbox_by_event ON outbox (event);

CREATE FUNCTION announce_outbox() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_notify('gatepost', 'outbox:' || NEW.token);
    RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION announce_outbox();

-- The rest of an endpoint's binding is its connection's report, so publishing an upgrade also rebinds it.
CREATE TABLE webhooks (
    id text COLLATE "C" PRIMARY KEY,
    device text COLLATE "C" NOT NULL,
    generation integer NOT NULL,
    connection text COLLATE "C" NOT NULL,
    repo text,
    secret bytea NOT NULL, -- sealed under the hub's keys
    created_at timestamptz NOT NULL DEFAULT now(),
    FOREIGN KEY (device, connection) REFERENCES connections
);

CREATE VIEW bound_webhooks AS
SELECT w.*, d.owner, d.name AS device_name, c.name AS plugin, CASE
    WHEN w.generation <> d.generation THEN 'its device was revoked'
    WHEN c.removed THEN 'its plugin was removed' END AS ended
FROM webhooks w
JOIN devices d ON d.id = w.device
JOIN connections c ON (c.device, c.id) = (w.device, w.connection);
