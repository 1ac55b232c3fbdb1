-- name: standing
-- Each count of calls reads a partial index that holds only what it counts.
SELECT (SELECT count(*) FROM devices WHERE NOT revoked) AS devices,
       (SELECT count(*) FROM devices
        WHERE link IS NOT NULL AND lease_until > now() AND NOT revoked AND NOT suspended) AS devices_online,
       (SELECT count(*) FROM calls WHERE state = 'in_flight') AS calls_in_flight,
       (SELECT count(*) FROM calls WHERE state = 'awaiting_approval') AS waiting_approvals,
       (SELECT count(*) FROM calls WHERE state = 'uncertain' AND write) AS uncertain_writes
