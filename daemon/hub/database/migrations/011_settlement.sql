-- PostgreSQL sets up every part of a statement each time that it runs, used or not. These keep settlement's small.

-- State, event, next state. protocol/states.py holds the same table, and a test keeps them equal.
CREATE OR REPLACE FUNCTION next_state(state text, event text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
SELECT '{
    "awaiting_approval": {"approved": "in_flight", "closed": "failed_before_dispatch"},
    "in_flight": {
        "succeeded": "succeeded", "failed": "failed", "interrupted": "uncertain",
        "never_dispatched": "failed_before_dispatch", "closed": "failed_before_dispatch"},
    "uncertain": {
        "interrupted": "uncertain", "succeeded": "reconciled_succeeded", "proved_done": "reconciled_succeeded",
        "failed": "reconciled_failed", "never_dispatched": "reconciled_failed", "proved_not_done": "reconciled_failed"},
    "reconciled_succeeded": {
        "succeeded": "reconciled_succeeded", "proved_done": "reconciled_succeeded",
        "failed": "reconciled_failed", "never_dispatched": "reconciled_failed", "proved_not_done": "reconciled_failed"},
    "reconciled_failed": {
        "succeeded": "reconciled_succeeded", "proved_done": "reconciled_succeeded",
        "failed": "reconciled_failed", "never_dispatched": "reconciled_failed", "proved_not_done": "reconciled_failed"}
}'::jsonb -> state ->> event
$$;

-- Stores what came with a call's move. No result clears any that came with a doubt. Artifacts are spans of the blob.
CREATE FUNCTION keep_output(moved text, output bytea, spans jsonb, blob bytea) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE bodies SET result = output WHERE call = moved;
    IF spans IS NOT NULL THEN
        INSERT INTO artifacts
        SELECT moved, name, media_type, sha256, substring(blob FROM at FOR size)
        FROM jsonb_to_recordset(spans) AS span (name text, media_type text, sha256 text, at integer, size integer);
    END IF;
    RETURN true;
END $$;
