-- docs/storage.md explains these tables. Times are milliseconds since 1970.

CREATE TABLE seat (epoch INTEGER NOT NULL) STRICT;
INSERT INTO seat VALUES (0);

CREATE TABLE packs (
    id INTEGER PRIMARY KEY,
    page INTEGER NOT NULL,
    part INTEGER NOT NULL,
    mask INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;
CREATE INDEX packs_by_page ON packs (page, part, mask);

CREATE TABLE journal (
    id INTEGER PRIMARY KEY,
    last_task INTEGER NOT NULL,
    last_job INTEGER NOT NULL,
    moves BLOB NOT NULL
) STRICT;

CREATE TABLE folded (
    upto INTEGER PRIMARY KEY,
    last_task INTEGER NOT NULL,
    last_job INTEGER NOT NULL
) STRICT;
INSERT INTO folded VALUES (0, 0, 0);

CREATE TABLE tallies (
    scope TEXT NOT NULL,
    span INTEGER NOT NULL,
    queue TEXT NOT NULL,
    nonzero INTEGER NOT NULL,
    totals BLOB NOT NULL,
    pages BLOB NOT NULL,
    PRIMARY KEY (scope, span, queue)
) STRICT;

CREATE TABLE jobs (
    seq INTEGER PRIMARY KEY,
    salt INTEGER NOT NULL,
    tenant TEXT NOT NULL,
    state TEXT NOT NULL,
    cancelled INTEGER NOT NULL,
    finished_at INTEGER NOT NULL, -- -1 until then
    head BLOB NOT NULL
) STRICT;
CREATE INDEX jobs_by_state ON jobs (state, seq);
CREATE INDEX jobs_by_tenant ON jobs (tenant, state, seq);
CREATE INDEX jobs_by_finish ON jobs (finished_at, seq) WHERE finished_at >= 0;

CREATE TABLE plans (seq INTEGER PRIMARY KEY, plan BLOB NOT NULL) STRICT;

CREATE TABLE keys (
    kind TEXT NOT NULL,
    tenant TEXT NOT NULL,
    key TEXT NOT NULL,
    seq INTEGER NOT NULL,
    salt INTEGER NOT NULL,
    PRIMARY KEY (kind, tenant, key)
) STRICT, WITHOUT ROWID;

CREATE TABLE requests (
    id TEXT NOT NULL,
    tenant TEXT NOT NULL,
    digest INTEGER NOT NULL,
    at INTEGER NOT NULL,
    overtook INTEGER NOT NULL,
    receipt BLOB NOT NULL,
    PRIMARY KEY (id, tenant)
) STRICT, WITHOUT ROWID;
CREATE INDEX requests_by_age ON requests (at);
CREATE INDEX requests_that_overtook ON requests (overtook) WHERE overtook = 1;

CREATE TABLE entries (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    body BLOB NOT NULL,
    PRIMARY KEY (kind, name)
) STRICT;
