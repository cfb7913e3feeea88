-- What an attempt's log had before `stop` was dropped to make room.
CREATE TABLE dropped_logs (
    seq INTEGER NOT NULL,
    salt INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    PRIMARY KEY (seq, salt, attempt)
) STRICT, WITHOUT ROWID;
