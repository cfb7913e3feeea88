-- Each row holds the bytes of an attempt's log from `start` up to `stop`.
CREATE TABLE logs (
    seq INTEGER NOT NULL,
    salt INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    start INTEGER NOT NULL,
    stop INTEGER NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (seq, salt, attempt, start)
) STRICT;
