-- name: prune
-- Codes that nobody redeemed, and grants whose token is over.
DELETE FROM oauth_grants WHERE id IN (
    SELECT g.id FROM oauth_grants g LEFT JOIN tokens t ON t.id = g.id
    WHERE CASE g.turn WHEN 0 THEN g.created_at < now() - make_interval(secs => %(code_seconds)s)
                      ELSE t.id IS NULL OR t.revoked OR t.expires_at < now() OR t.public_key <> g.root_key END
    FOR UPDATE OF g SKIP LOCKED)

-- name: create
INSERT INTO oauth_grants (id, device, generation, name, tools, seconds, client, redirect_uri, challenge, resource)
SELECT %(id)s, %(device)s::text, %(generation)s, %(name)s, %(tools)s::text[], %(seconds)s, %(client)s,
       %(redirect_uri)s, %(challenge)s, %(resource)s
WHERE (SELECT count(*) FROM oauth_grants WHERE device = %(device)s::text AND turn = 0) < %(most)s

-- name: find
SELECT * FROM oauth_grants
WHERE id = %(id)s AND (turn > 0 OR created_at > now() - make_interval(secs => %(code_seconds)s))

-- name: advance
UPDATE oauth_grants SET turn = turn + 1, root_key = coalesce(root_key, %(root_key)s)
WHERE id = %(id)s AND turn = %(turn)s

-- name: end
-- A token that its owner has since rotated is no longer the client's to end.
WITH ended AS (DELETE FROM oauth_grants WHERE id = %(id)s RETURNING id, root_key)
UPDATE tokens t SET revoked = true FROM ended WHERE t.id = ended.id AND t.public_key = ended.root_key
