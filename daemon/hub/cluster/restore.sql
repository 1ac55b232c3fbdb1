-- name: has_schema
SELECT to_regclass('migrations') IS NOT NULL

-- name: contents
SELECT EXISTS (SELECT FROM owners), array_agg(name) FROM migrations

-- name: begin
INSERT INTO restores DEFAULT VALUES

-- name: quarantine
-- Every open call may have run since, even one that was still waiting for approval. The journal can speak of those that
-- a link had claimed. Of the others nobody knows the link, so they go straight to the plugin's evidence or the owner's.
WITH doubted AS (
    UPDATE calls SET state = 'uncertain', code = 'uncertain', collected = false, ended_at = now(), due_at = now(),
                     message = 'The hub was restored from a backup in which this call was still open.',
                     reported = CASE WHEN link IS NULL THEN 'interrupted' END
    WHERE state IN ('awaiting_approval', 'in_flight')
    RETURNING id
)
INSERT INTO facts (call, event, state, code, evidence, author)
SELECT id, 'interrupted', 'uncertain', 'uncertain', 'hub', 'restore' FROM doubted;

-- What is lasting may have been revoked since, so it waits for its owner.
UPDATE devices SET suspended = NOT revoked, pod = NULL, link = NULL, lease_until = now();
UPDATE tokens SET revoked = true WHERE id IN (SELECT id FROM oauth_grants); -- Its client just signs in again.
UPDATE tokens SET suspended = true WHERE NOT revoked;
UPDATE approvers SET suspended = true;

-- What is passing may have been used or ended since, and is easily made again.
DELETE FROM pairings;
DELETE FROM sign_ins;
DELETE FROM oauth_grants;
DELETE FROM notices;
DELETE FROM notice_webhooks;
DELETE FROM permissions WHERE rule = 'allow' AND until IS NOT NULL;
DELETE FROM user_actions WHERE call IS NULL;
DELETE FROM device_actions WHERE state <> 'completed';

-- No number may come round again, even if this backup is restored twice, so each jumps to a reading of the clock that
-- runs faster than it does. A new permission revision also ends every `input_required` round, spent or not.
UPDATE devices SET serial = greatest(serial + 1, (extract(epoch FROM now()) * 1000)::bigint);
UPDATE connections
SET permission_revision = greatest(permission_revision + 1, extract(epoch FROM now() - '2025-01-01Z')::integer);
UPDATE work SET fence = greatest(fence + 1, (extract(epoch FROM now()) * 1000)::bigint),
                lease_until = CASE WHEN lease_until > now() THEN now() ELSE lease_until END;
SELECT setval(pg_get_serial_sequence('events', 'number'), greatest(max(number), (extract(epoch FROM now()) * 1000)::bigint))
FROM events;

DELETE FROM restores

-- name: count
SELECT (SELECT count(*) FROM calls WHERE state = 'uncertain' AND write),
       (SELECT count(*) FROM devices WHERE suspended AND NOT revoked),
       (SELECT count(*) FROM tokens WHERE suspended AND NOT revoked),
       (SELECT count(*) FROM live_approvers WHERE suspended)
