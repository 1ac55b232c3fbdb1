-- The hubs that are using this database.

CREATE TABLE pods (
    id text PRIMARY KEY,
    backend integer NOT NULL UNIQUE, -- the session in which it holds the service's advisory lock
    host text NOT NULL,
    shares boolean NOT NULL, -- it has a Redis
    service text NOT NULL, -- names its key folder
    key_serial integer NOT NULL -- it and the runners on its links have every change of keys up to this one
);

-- The lock goes with its session, so a pod that dies is gone from here at once.
CREATE VIEW live_pods AS
SELECT p.* FROM pods p
WHERE EXISTS (
    SELECT FROM pg_locks l JOIN pg_database d ON d.oid = l.database AND d.datname = current_database()
    WHERE l.pid = p.backend AND l.locktype = 'advisory' AND (l.classid, l.objid, l.objsubid) = (8471, 1, 2) AND l.granted);

-- Has a row while a restore is part done.
CREATE TABLE restores (began_at timestamptz NOT NULL DEFAULT now());
