-- The account at each provider that an email address belongs to, so that a later owner of the address inherits nothing.
CREATE TABLE accounts (
  email TEXT NOT NULL,
  issuer TEXT NOT NULL,
  subject TEXT NOT NULL,
  PRIMARY KEY (email, issuer)
) STRICT;

-- Secrets are stored as SHA-256 digests, and times as Unix time. Only a shared roost's built-in wing has no email.
CREATE TABLE tokens (
  id TEXT PRIMARY KEY,
  digest BLOB NOT NULL UNIQUE,
  kind TEXT NOT NULL,
  email TEXT,
  label TEXT NOT NULL,
  created INTEGER NOT NULL,
  expires INTEGER
) STRICT;
CREATE INDEX tokens_by_email ON tokens (email);

-- The refresh tokens of MCP clients. Each refresh keeps `family` and replaces `digest` and `due`, the time at which the
-- access token expires.
CREATE TABLE renewals (
  token TEXT PRIMARY KEY REFERENCES tokens ON DELETE CASCADE,
  family BLOB NOT NULL UNIQUE,
  digest BLOB NOT NULL,
  due INTEGER NOT NULL
) STRICT;

CREATE TABLE orgs (name TEXT PRIMARY KEY, founder TEXT NOT NULL) STRICT;

-- A user who has not joined is only invited, so nobody can add a wing to a user's directory without consent.
CREATE TABLE members (
  org TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
  email TEXT NOT NULL,
  is_owner INTEGER NOT NULL,
  has_joined INTEGER NOT NULL,
  PRIMARY KEY (org, email)
) STRICT;
CREATE INDEX members_by_email ON members (email);
CREATE VIEW joined AS SELECT org, email, is_owner FROM members WHERE has_joined;

-- A wing belongs to the owner of its token.
CREATE TABLE wings (
  name TEXT PRIMARY KEY,
  token TEXT NOT NULL UNIQUE REFERENCES tokens ON DELETE CASCADE,
  org TEXT REFERENCES orgs ON DELETE SET NULL,
  key TEXT NOT NULL,
  relays INTEGER NOT NULL DEFAULT 1,
  is_built_in INTEGER NOT NULL
) STRICT;
