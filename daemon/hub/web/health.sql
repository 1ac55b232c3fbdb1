-- name: writable
-- A standby answers queries, but can admit no call.
SELECT current_setting('transaction_read_only') = 'off'
