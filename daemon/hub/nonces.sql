-- name: spend
INSERT INTO spent_nonces VALUES (%(nonce)s, now() + make_interval(secs => %(seconds)s)) ON CONFLICT DO NOTHING
