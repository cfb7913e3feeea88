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
