-- The packs of a revision of a job's plan. Its defaults have place 0 of page 0, and its steps follow.
CREATE TABLE plan_packs (
    id INTEGER PRIMARY KEY,
    job INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    page INTEGER NOT NULL,
    part INTEGER NOT NULL,
    mask INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX plan_packs_by_page ON plan_packs (job, revision, page, part, mask);

-- The outline of the latest revision.
CREATE TABLE outlines (
    job INTEGER PRIMARY KEY,
    revision INTEGER NOT NULL,
    steps INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;

-- Tasks that retention has deleted, and whose logs have yet to go.
CREATE TABLE deleted (page INTEGER NOT NULL, mask INTEGER NOT NULL, PRIMARY KEY (page, mask)) STRICT, WITHOUT ROWID;

-- Only a job that has a deadline, waits for its turn or was cut short has a row.
CREATE TABLE job_courses (job INTEGER PRIMARY KEY, data BLOB NOT NULL) STRICT;

CREATE TABLE children (parent INTEGER NOT NULL, child INTEGER NOT NULL, PRIMARY KEY (parent, child)) STRICT, WITHOUT ROWID;

-- The archived attempts of a task, past the first few that are in its packs.
CREATE TABLE attempts (
    task INTEGER NOT NULL,
    number INTEGER NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (task, number)
) STRICT;

-- A task's context. Saved values with a number up to `forgotten` count as gone. `revision` matters only on
-- PostgreSQL, which shares the queries. A `value` comes last, so that the other columns are read without it.
CREATE TABLE contexts (
    task INTEGER PRIMARY KEY,
    revision INTEGER NOT NULL DEFAULT 0,
    salt INTEGER NOT NULL,
    last_name INTEGER NOT NULL,
    forgotten INTEGER NOT NULL DEFAULT 0,
    totals BLOB NOT NULL
) STRICT;

CREATE TABLE saved (
    revision INTEGER PRIMARY KEY,
    task INTEGER NOT NULL,
    name BLOB NOT NULL,
    number INTEGER NOT NULL,
    head BLOB NOT NULL,
    value BLOB NOT NULL
) STRICT;
CREATE UNIQUE INDEX saved_by_name ON saved (task, name);
CREATE INDEX saved_by_number ON saved (task, number);

CREATE TABLE messages (
    task INTEGER NOT NULL,
    number INTEGER NOT NULL,
    topic BLOB NOT NULL,
    head BLOB NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (task, number)
) STRICT;
CREATE INDEX messages_by_topic ON messages (task, topic, number);

CREATE TABLE events (
    task INTEGER NOT NULL,
    number INTEGER NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (task, number)
) STRICT;

-- Tasks with rows that no read finds, and that retention has yet to delete: the saved values with a number up to
-- `upto`, or everything if that is the largest integer.
CREATE TABLE discarded (task INTEGER PRIMARY KEY, upto INTEGER NOT NULL) STRICT;

-- The hashes of the trees that a schedule, a task or a job names. `owner` is 0 for a schedule, twice the sequence
-- number of a task, and one more than twice that of a job.
CREATE TABLE tree_uses (
    owner INTEGER NOT NULL,
    name BLOB NOT NULL,
    tenant TEXT NOT NULL,
    trees BLOB NOT NULL,
    PRIMARY KEY (owner, name)
) STRICT;

-- The results of tasks with `cache`. `trees` repeats the hash of what one has kept, if anything.
CREATE TABLE cache (
    tenant TEXT NOT NULL,
    key BLOB NOT NULL,
    used_at INTEGER NOT NULL,
    trees BLOB NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (tenant, key)
) STRICT;
CREATE INDEX cache_by_use ON cache (used_at);

-- Some events of one commit, with the cursors `oldest` to `newest`. `interests` says which sorts they are of. Retention
-- leaves the last row that it takes without events, so the cursors go on from it.
CREATE TABLE feed (
    newest INTEGER PRIMARY KEY,
    oldest INTEGER NOT NULL,
    at INTEGER NOT NULL,
    interests INTEGER NOT NULL,
    data BLOB NOT NULL
) STRICT;

-- When a final task or job is to go by its own `retain`, or 0 if a user has deleted it. `owner` is as in `tree_uses`.
CREATE TABLE expiries (at INTEGER NOT NULL, owner INTEGER NOT NULL, PRIMARY KEY (at, owner)) STRICT, WITHOUT ROWID;

-- The index of names, kinds, `meta`, schedules and workers, by blocks of 64 pages. The masks have a bit for each page:
-- `unsettled` ones may have got further workers since, and of `unread` ones not all is known.
CREATE TABLE indexed (
    block INTEGER PRIMARY KEY,
    unsettled INTEGER NOT NULL,
    unread INTEGER NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL
) STRICT;

CREATE TABLE terms (bucket INTEGER NOT NULL, block INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (bucket, block)) STRICT;

-- Pages on which a task has been retried or revised, perhaps after they were indexed.
CREATE TABLE revived (id INTEGER PRIMARY KEY, page INTEGER NOT NULL) STRICT;
