-- What an owner has asked to have set up on a device. No setting or secret is ever part of it.

CREATE TABLE device_actions (
    id text COLLATE "C" PRIMARY KEY,
    device text COLLATE "C" NOT NULL REFERENCES devices,
    generation integer NOT NULL,
    kind text NOT NULL,
    label text NOT NULL,
    digest text NOT NULL,
    expires_at timestamptz NOT NULL,
    state text NOT NULL DEFAULT 'requested' CHECK (state IN ('requested', 'claimed', 'completed'))
);
CREATE INDEX actions_by_device ON device_actions (device, expires_at);

CREATE VIEW judged_actions AS
SELECT a.id, a.kind, a.label, a.device, a.generation, a.digest, a.expires_at, d.owner, d.name AS device_name, CASE
    WHEN a.state = 'completed' THEN a.state
    WHEN a.generation <> d.generation THEN 'revoked'
    WHEN a.expires_at <= now() THEN 'expired'
    ELSE a.state END AS state
FROM device_actions a JOIN devices d ON d.id = a.device;
