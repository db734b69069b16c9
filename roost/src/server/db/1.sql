-- Who an address belongs to at each provider, so that a second holder of it inherits nothing.
CREATE TABLE accounts (
  email TEXT NOT NULL,
  issuer TEXT NOT NULL,
  subject TEXT NOT NULL,
  PRIMARY KEY (email, issuer)
) STRICT;

-- Secrets are kept as their SHA-256, and times as seconds since 1970. Only a shared roost's own wing has no email.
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

-- What renews an MCP client's token. The family stays, and the rest changes at each renewal.
CREATE TABLE renewals (
  token TEXT PRIMARY KEY REFERENCES tokens ON DELETE CASCADE,
  family BLOB NOT NULL UNIQUE,
  digest BLOB NOT NULL,
  due INTEGER NOT NULL
) STRICT;

CREATE TABLE orgs (name TEXT PRIMARY KEY, founder TEXT NOT NULL) STRICT;

-- Until they have joined, a person is only invited, and nobody can put a wing in their directory.
CREATE TABLE members (
  org TEXT NOT NULL REFERENCES orgs ON DELETE CASCADE,
  email TEXT NOT NULL,
  is_owner INTEGER NOT NULL,
  has_joined INTEGER NOT NULL,
  PRIMARY KEY (org, email)
) STRICT;
CREATE INDEX members_by_email ON members (email);
CREATE VIEW joined AS SELECT org, email, is_owner FROM members WHERE has_joined;

-- A wing belongs to its token's holder.
CREATE TABLE wings (
  name TEXT PRIMARY KEY,
  token TEXT NOT NULL UNIQUE REFERENCES tokens ON DELETE CASCADE,
  org TEXT REFERENCES orgs ON DELETE SET NULL,
  key TEXT NOT NULL,
  relays INTEGER NOT NULL DEFAULT 1,
  is_built_in INTEGER NOT NULL
) STRICT;
