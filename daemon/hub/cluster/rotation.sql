-- name: end_pairings
-- Each names the key that was current when it was made.
DELETE FROM pairings

-- name: announce
SELECT pg_notify('gatepost', %(topic)s)
