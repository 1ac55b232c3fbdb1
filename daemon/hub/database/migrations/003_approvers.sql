-- Credentials that can only decide approvals.

CREATE TABLE approvers (
    owner text NOT NULL REFERENCES owners,
    name text NOT NULL,
    digest text NOT NULL UNIQUE, -- of its secret
    device text COLLATE "C" REFERENCES devices, -- null for all of the owner's
    generation integer,
    token text COLLATE "C" REFERENCES tokens, -- null for every agent's calls
    suspended boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (owner, name),
    CHECK ((device IS NULL) = (generation IS NULL))
);

-- One that is held to a device or a token ends when that is revoked.
CREATE VIEW live_approvers AS
SELECT a.*, d.name AS device_name, t.name AS token_name
FROM approvers a LEFT JOIN devices d ON d.id = a.device LEFT JOIN tokens t ON t.id = a.token
WHERE a.generation IS NOT DISTINCT FROM d.generation AND t.revoked IS NOT TRUE;
