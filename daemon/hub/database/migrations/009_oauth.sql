-- An owner's consent to an OAuth client. Nothing is stored for a client before that.

CREATE TABLE oauth_grants (
    id text COLLATE "C" PRIMARY KEY, -- also the id of its agent token, which is made when its code is redeemed
    device text COLLATE "C" NOT NULL REFERENCES devices,
    generation integer NOT NULL,
    name text NOT NULL,
    tools text[] NOT NULL,
    seconds integer, -- how long its token lasts
    client text NOT NULL,
    redirect_uri text NOT NULL,
    challenge text NOT NULL,
    resource text NOT NULL,
    turn integer NOT NULL DEFAULT 0, -- of the one voucher that is unspent: 0 is the code, and then each refresh token
    root_key bytea, -- its token's key when made, so that `token rotate` ends the grant
    created_at timestamptz NOT NULL DEFAULT now(),
    CHECK ((turn = 0) = (root_key IS NULL))
);
