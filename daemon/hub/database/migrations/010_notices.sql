-- What an owner should hear of, and where.

-- A row lasts for as long as its cause does, which is what keeps each to one telling.
CREATE TABLE notices (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind text NOT NULL CHECK (kind IN ('approval', 'uncertain', 'withheld', 'expiry')),
    subject text COLLATE "C" NOT NULL, -- a call, a token, or a connection and the digest of what is withheld
    device text COLLATE "C" NOT NULL,
    name text NOT NULL, -- of the tool, or the token
    told text[] NOT NULL DEFAULT '{}', -- 'desktop', and the ids of webhooks
    UNIQUE (kind, subject, device)
);
CREATE INDEX notices_by_device ON notices (device);

CREATE TABLE notice_webhooks (
    id text PRIMARY KEY,
    owner text NOT NULL REFERENCES owners,
    device text COLLATE "C" REFERENCES devices, -- null for all of the owner's
    generation integer,
    url bytea NOT NULL, -- sealed
    origin text NOT NULL,
    format text NOT NULL CHECK (format IN ('ntfy', 'slack')),
    due_at timestamptz NOT NULL DEFAULT now(), -- no pod posts to it before this
    failures integer NOT NULL DEFAULT 0,
    failure text,
    CHECK ((device IS NULL) = (generation IS NULL))
);
CREATE UNIQUE INDEX notice_webhooks_by_owner ON notice_webhooks (owner, coalesce(device, ''));

-- One that was set on a device ends when that is revoked, and rests while it is suspended.
CREATE VIEW live_notice_webhooks AS
SELECT w.*, d.name AS device_name
FROM notice_webhooks w LEFT JOIN devices d ON d.id = w.device
WHERE w.generation IS NOT DISTINCT FROM d.generation AND d.suspended IS NOT TRUE;

CREATE INDEX writes_in_doubt ON calls (id) WHERE state = 'uncertain' AND write;
CREATE INDEX tokens_by_expiry ON tokens (expires_at) WHERE NOT revoked AND expires_at IS NOT NULL;
