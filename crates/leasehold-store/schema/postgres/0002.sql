-- A server of schema 1 that is active goes on writing while and after this runs, so every table and
-- function that it uses stays as it expects.

-- The packs of a revision of a job's plan. Its defaults have place 0 of page 0, and its steps follow.
CREATE TABLE leasehold.plan_packs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    job bigint NOT NULL,
    revision bigint NOT NULL,
    page bigint NOT NULL,
    mask bigint NOT NULL,
    part smallint NOT NULL,
    data bytea NOT NULL
) WITH (toast_tuple_target = 8160);
CREATE UNIQUE INDEX plan_packs_by_page ON leasehold.plan_packs (job, revision, page, part, mask);

-- The outline of the latest revision.
CREATE TABLE leasehold.outlines (
    job bigint PRIMARY KEY,
    revision bigint NOT NULL,
    steps bigint NOT NULL,
    data bytea NOT NULL
);

ALTER TABLE leasehold.plan_packs ALTER data SET STORAGE EXTERNAL;
ALTER TABLE leasehold.outlines ALTER data SET STORAGE EXTERNAL;

-- Tasks that retention has deleted, and whose logs have yet to go.
CREATE TABLE leasehold.deleted (page bigint, mask bigint, PRIMARY KEY (page, mask)) WITH (vacuum_truncate = false);

-- What an attempt's log had before `stop` was dropped to make room.
CREATE TABLE leasehold.dropped_logs (
    seq bigint,
    salt bigint,
    attempt bigint,
    stop bigint NOT NULL,
    PRIMARY KEY (seq, salt, attempt)
);

-- Only a job that has a deadline, waits for its turn or was cut short has a row.
CREATE TABLE leasehold.job_courses (job bigint PRIMARY KEY, data bytea NOT NULL);

CREATE TABLE leasehold.children (parent bigint, child bigint, PRIMARY KEY (parent, child));

-- The archived attempts of a task, past the first few that are in its packs.
CREATE TABLE leasehold.attempts (task bigint, number bigint, value bytea NOT NULL, PRIMARY KEY (task, number));

-- A task's context. Saved values with a number up to `forgotten` count as gone. A task has one row here, and a
-- name one in `saved`: `revision` puts it at the young end of its old versions.
CREATE TABLE leasehold.contexts (
    task bigint,
    revision bigint GENERATED ALWAYS AS IDENTITY,
    salt bigint NOT NULL,
    last_name bigint NOT NULL,
    forgotten bigint NOT NULL,
    totals bytea NOT NULL,
    PRIMARY KEY (task, revision)
) WITH (vacuum_truncate = false);

-- These two tables have two indexes that begin with the task, and the wrong one would go through all its rows.
-- So every query of them asks for an order that only the right one has. Names and topics are UTF-8, kept as
-- bytes since `text` refuses NUL.
CREATE TABLE leasehold.saved (
    task bigint,
    revision bigint GENERATED ALWAYS AS IDENTITY,
    number bigint NOT NULL,
    name bytea,
    head bytea NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (task, name, revision)
);
CREATE INDEX saved_by_number ON leasehold.saved (task, number NULLS FIRST);

CREATE TABLE leasehold.messages (
    task bigint,
    number bigint,
    topic bytea,
    head bytea NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (task, topic, number)
) WITH (vacuum_truncate = false);
CREATE INDEX messages_by_number ON leasehold.messages (task, number NULLS FIRST);

CREATE TABLE leasehold.events (task bigint, number bigint, value bytea NOT NULL, PRIMARY KEY (task, number));

ALTER TABLE leasehold.saved ALTER value SET STORAGE EXTERNAL;
ALTER TABLE leasehold.messages ALTER value SET STORAGE EXTERNAL;
ALTER TABLE leasehold.events ALTER value SET STORAGE EXTERNAL;

-- Tasks with rows that no read finds, and that retention has yet to delete: the saved values with a number up to
-- `upto`, or everything if that is the largest integer.
CREATE TABLE leasehold.discarded (task bigint PRIMARY KEY, upto bigint NOT NULL) WITH (vacuum_truncate = false);

-- The hashes of the trees that a schedule, a task or a job names. `owner` is 0 for a schedule, twice the sequence
-- number of a task, and one more than twice that of a job.
CREATE TABLE leasehold.tree_uses (
    owner bigint,
    name bytea,
    tenant text COLLATE "C" NOT NULL,
    trees bytea NOT NULL,
    PRIMARY KEY (owner, name)
) WITH (vacuum_truncate = false);

-- The results of tasks with `cache`. `trees` repeats the hash of what one has kept, if anything.
CREATE TABLE leasehold.cache (
    tenant text COLLATE "C",
    key bytea,
    used_at bigint NOT NULL,
    trees bytea NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (tenant, key)
) WITH (vacuum_truncate = false);
CREATE INDEX cache_by_use ON leasehold.cache (used_at);
ALTER TABLE leasehold.cache ALTER value SET STORAGE EXTERNAL;

-- Some events of one commit, with the cursors `oldest` to `newest`. `interests` says which sorts they are of. Retention
-- leaves the last row that it takes without events, so the cursors go on from it.
CREATE TABLE leasehold.feed (
    newest bigint PRIMARY KEY,
    oldest bigint NOT NULL,
    at bigint NOT NULL,
    interests bigint NOT NULL,
    data bytea NOT NULL
) WITH (toast_tuple_target = 8160, vacuum_truncate = false);
ALTER TABLE leasehold.feed ALTER data SET STORAGE EXTERNAL;

-- When a final task or job is to go by its own `retain`, or 0 if a user has deleted it. `owner` is as in `tree_uses`.
CREATE TABLE leasehold.expiries (at bigint, owner bigint, PRIMARY KEY (at, owner)) WITH (vacuum_truncate = false);

-- The index of names, kinds, `meta`, schedules and workers, by blocks of 64 pages. The masks have a bit for each page:
-- `unsettled` ones may have got further workers since, and of `unread` ones not all is known.
CREATE TABLE leasehold.indexed (
    block bigint PRIMARY KEY,
    unsettled bigint NOT NULL,
    unread bigint NOT NULL,
    earliest bigint NOT NULL,
    latest bigint NOT NULL
);

CREATE TABLE leasehold.terms (bucket bigint, block bigint, data bytea NOT NULL, PRIMARY KEY (bucket, block))
WITH (toast_tuple_target = 8160);
ALTER TABLE leasehold.terms ALTER data SET STORAGE EXTERNAL;

-- Pages on which a task has been retried or revised, perhaps after they were indexed.
CREATE TABLE leasehold.revived (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, page bigint NOT NULL)
WITH (vacuum_truncate = false);

-- Appends wait behind a migration that waits for its lock, as during a `pg_dump`. So it gives up, and is
-- tried again.
PERFORM set_config('lock_timeout', '500ms', true);

-- The order in which rows were written. Those of schema 1 have 0, which spares the table a rewrite.
CREATE SEQUENCE leasehold.log_rows;
ALTER TABLE leasehold.logs ADD written bigint NOT NULL DEFAULT 0;
ALTER TABLE leasehold.logs ALTER written SET DEFAULT nextval('leasehold.log_rows');
CREATE INDEX logs_by_age ON leasehold.logs (written, seq, start);

CREATE FUNCTION leasehold.add_plan_packs(bigint[], bigint[], bigint[], bigint[], bigint[], bytea[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.plan_packs (job, revision, page, part, mask, data)
    SELECT * FROM unnest($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING;
END $$;

CREATE FUNCTION leasehold.drop_plan_packs(bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM leasehold.plan_packs WHERE id = ANY ($1);
END $$;

CREATE FUNCTION leasehold.put_outlines(bigint[], bigint[], bigint[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.outlines AS old SELECT * FROM unnest($1, $2, $3, $4)
    ON CONFLICT (job) DO UPDATE SET revision = excluded.revision, steps = excluded.steps, data = excluded.data
    WHERE excluded.revision > old.revision;
END $$;

CREATE FUNCTION leasehold.mask_packs(bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(id, mask) LOOP
        UPDATE leasehold.packs SET mask = r.mask WHERE id = r.id;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.add_deleted(bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.deleted SELECT * FROM unnest($1, $2) ON CONFLICT DO NOTHING;
END $$;

CREATE FUNCTION leasehold.drop_deleted(bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(page, mask) LOOP
        DELETE FROM leasehold.deleted WHERE page = r.page AND mask = r.mask;
    END LOOP;
END $$;

CREATE OR REPLACE FUNCTION leasehold.drop_jobs(bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    gone bigint;
BEGIN
    FOREACH gone IN ARRAY $1 LOOP
        DELETE FROM leasehold.jobs WHERE seq = gone;
        DELETE FROM leasehold.plans WHERE seq = gone;
        DELETE FROM leasehold.outlines WHERE job = gone;
        DELETE FROM leasehold.job_courses WHERE job = gone;
        DELETE FROM leasehold.tree_uses WHERE owner = 2 * gone + 1;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.put_job_courses(bigint[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.job_courses SELECT * FROM unnest($1, $2)
    ON CONFLICT (job) DO UPDATE SET data = excluded.data;
END $$;

CREATE FUNCTION leasehold.drop_job_courses(bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM leasehold.job_courses WHERE job = ANY ($1);
END $$;

CREATE FUNCTION leasehold.drop_progress(bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(page, mask) LOOP
        DELETE FROM leasehold.packs WHERE page = r.page AND part = 2 AND (mask & ~r.mask) = 0;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.put_attempts(bigint[], bigint[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.attempts SELECT * FROM unnest($1, $2, $3)
    ON CONFLICT (task, number) DO UPDATE SET value = excluded.value;
END $$;

CREATE FUNCTION leasehold.add_children(bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.children SELECT * FROM unnest($1, $2);
END $$;

CREATE FUNCTION leasehold.drop_children(bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(parent, child) LOOP
        DELETE FROM leasehold.children WHERE parent = r.parent AND child = r.child;
    END LOOP;
END $$;

-- Contexts

CREATE FUNCTION leasehold.put_discarded(bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.discarded SELECT * FROM unnest($1, $2)
    ON CONFLICT (task) DO UPDATE SET upto = excluded.upto;
END $$;

CREATE FUNCTION leasehold.drop_discarded(bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM leasehold.discarded WHERE task = ANY ($1);
END $$;

CREATE FUNCTION leasehold.forget_all(bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
    highest bigint;
BEGIN
    FOR r IN SELECT * FROM unnest($1) AS given(task) LOOP
        UPDATE leasehold.contexts SET forgotten = last_name WHERE ctid = (
            SELECT ctid FROM leasehold.contexts WHERE task = r.task ORDER BY revision DESC LIMIT 1
        ) RETURNING last_name INTO highest;
        IF highest > 0 THEN
            PERFORM leasehold.put_discarded(ARRAY[r.task], ARRAY[highest]);
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.drop_saved(bigint[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(task, name) LOOP
        DELETE FROM leasehold.saved WHERE ctid = (
            SELECT ctid FROM leasehold.saved WHERE task = r.task AND name = r.name ORDER BY revision DESC LIMIT 1
        );
    END LOOP;
END $$;

CREATE FUNCTION leasehold.put_saved(bigint[], bytea[], bigint[], bytea[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM leasehold.drop_saved($1, $2);
    INSERT INTO leasehold.saved (task, name, number, head, value) SELECT * FROM unnest($1, $2, $3, $4, $5);
END $$;

CREATE FUNCTION leasehold.drop_messages(bigint[], bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(task, low, high) LOOP
        DELETE FROM leasehold.messages WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM leasehold.messages WHERE task = r.task AND number BETWEEN r.low AND r.high
            ORDER BY number NULLS FIRST
        ));
    END LOOP;
END $$;

CREATE FUNCTION leasehold.add_messages(bigint[], bigint[], bytea[], bytea[], bytea[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.messages SELECT * FROM unnest($1, $2, $3, $4, $5)
    ON CONFLICT (task, topic, number) DO UPDATE SET head = excluded.head, value = excluded.value;
END $$;

CREATE FUNCTION leasehold.add_events(bigint[], bigint[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.events SELECT * FROM unnest($1, $2, $3)
    ON CONFLICT (task, number) DO UPDATE SET value = excluded.value;
END $$;

CREATE FUNCTION leasehold.put_contexts(bigint[], bigint[], bigint[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
    kept bigint;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3, $4) AS given(task, salt, last_name, totals) LOOP
        DELETE FROM leasehold.contexts WHERE ctid = (
            SELECT ctid FROM leasehold.contexts WHERE task = r.task ORDER BY revision DESC LIMIT 1
        ) RETURNING forgotten INTO kept;
        INSERT INTO leasehold.contexts (task, salt, last_name, forgotten, totals)
        VALUES (r.task, r.salt, r.last_name, coalesce(kept, 0), r.totals);
    END LOOP;
END $$;

CREATE FUNCTION leasehold.drop_contexts(bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM leasehold.contexts WHERE task = ANY ($1);
END $$;

CREATE FUNCTION leasehold.trim_saved(bigint[], bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(task, low, high) LOOP
        DELETE FROM leasehold.saved WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM leasehold.saved WHERE task = r.task AND number BETWEEN r.low AND r.high
            ORDER BY number NULLS FIRST
        ));
    END LOOP;
END $$;

CREATE FUNCTION leasehold.drop_events(bigint[], bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(task, low, high) LOOP
        DELETE FROM leasehold.events WHERE task = r.task AND number BETWEEN r.low AND r.high;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.drop_attempts(bigint[], bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(task, low, high) LOOP
        DELETE FROM leasehold.attempts WHERE task = r.task AND number BETWEEN r.low AND r.high;
    END LOOP;
END $$;

-- Files and the cache

CREATE FUNCTION leasehold.put_tree_uses(bigint[], bytea[], text[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.tree_uses SELECT * FROM unnest($1, $2, $3, $4)
    ON CONFLICT (owner, name) DO UPDATE SET trees = excluded.trees;
END $$;

CREATE FUNCTION leasehold.drop_tree_uses(bigint[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(owner, name) LOOP
        DELETE FROM leasehold.tree_uses WHERE owner = r.owner AND name = r.name;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.drop_tree_owners(bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM leasehold.tree_uses WHERE owner = ANY ($1);
END $$;

CREATE FUNCTION leasehold.put_cached(text[], bytea[], bigint[], bytea[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.cache SELECT * FROM unnest($1, $2, $3, $4, $5)
    ON CONFLICT (tenant, key) DO UPDATE SET used_at = excluded.used_at, trees = excluded.trees, value = excluded.value;
END $$;

CREATE FUNCTION leasehold.touch_cached(text[], bytea[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(tenant, key, used_at) LOOP
        UPDATE leasehold.cache SET used_at = r.used_at WHERE tenant = r.tenant AND key = r.key;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.drop_cached(text[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(tenant, key) LOOP
        DELETE FROM leasehold.cache WHERE tenant = r.tenant AND key = r.key;
    END LOOP;
END $$;

-- The feed, expiries and the index

CREATE FUNCTION leasehold.add_feed(bigint[], bigint[], bigint[], bigint[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.feed SELECT * FROM unnest($1, $2, $3, $4, $5);
END $$;

CREATE FUNCTION leasehold.trim_feed(bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM leasehold.feed WHERE newest >= $1[1] AND newest < $2[1];
    UPDATE leasehold.feed SET oldest = newest + 1, interests = 0, data = '' WHERE newest = $2[1];
END $$;

CREATE FUNCTION leasehold.add_expiries(bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.expiries SELECT * FROM unnest($1, $2) ON CONFLICT DO NOTHING;
END $$;

CREATE FUNCTION leasehold.drop_expiries(bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(at, owner) LOOP
        DELETE FROM leasehold.expiries WHERE at = r.at AND owner = r.owner;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.drop_indexed(bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM leasehold.indexed WHERE block = ANY ($1);
END $$;

CREATE FUNCTION leasehold.drop_terms(bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(bucket, block) LOOP
        DELETE FROM leasehold.terms WHERE bucket = r.bucket AND block = r.block;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.add_indexed(bigint[], bigint[], bigint[], bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.indexed SELECT * FROM unnest($1, $2, $3, $4, $5);
END $$;

CREATE FUNCTION leasehold.add_terms(bigint[], bigint[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.terms SELECT * FROM unnest($1, $2, $3);
END $$;

CREATE FUNCTION leasehold.add_revived(bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.revived (page) SELECT * FROM unnest($1);
END $$;

CREATE FUNCTION leasehold.drop_revived(bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM leasehold.revived WHERE id = ANY ($1);
END $$;

-- Logs

CREATE OR REPLACE FUNCTION leasehold.append_log(
    of_seq bigint, of_salt bigint, of_attempt bigint, place bigint, bytes bytea, half bigint, row_bytes bigint
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    old_end bigint;
    new_end bigint;
    row_start bigint;
    row_stop bigint;
BEGIN
    PERFORM leasehold.use_indexes(), set_config('synchronous_commit', 'off', true),
        set_config('lock_timeout', '5s', true);
    -- Two appends to one log take turns. The first number is "Leas" in ASCII.
    PERFORM pg_advisory_xact_lock(1281712499, (of_seq % 2147483647)::integer);
    old_end := coalesce((
        SELECT stop FROM leasehold.logs WHERE seq = of_seq AND salt = of_salt AND attempt = of_attempt
        ORDER BY start DESC LIMIT 1
    ), (
        SELECT stop FROM leasehold.dropped_logs WHERE seq = of_seq AND salt = of_salt AND attempt = of_attempt
    ), 0);
    place := coalesce(place, old_end);
    row_start := greatest(place, old_end);
    new_end := place + length(bytes);
    IF row_start >= new_end THEN
        RETURN;
    END IF;
    WHILE row_start < new_end LOOP
        -- Rows end at multiples of their size, so none lies across the end of the first half.
        row_stop := least(new_end, (row_start / row_bytes + 1) * row_bytes);
        INSERT INTO leasehold.logs VALUES (of_seq, of_salt, of_attempt, row_start, row_stop,
            substring(bytes FROM (row_start - place + 1)::integer FOR (row_stop - row_start)::integer));
        row_start := row_stop;
    END LOOP;
    DELETE FROM leasehold.logs WHERE seq = of_seq AND salt = of_salt AND attempt = of_attempt
    AND start >= greatest(half, old_end - half - row_bytes) AND start < new_end - half
    AND stop <= new_end - half;
END $$;

CREATE OR REPLACE FUNCTION leasehold.drop_logs(seqs bigint[], most bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    dropped bigint;
BEGIN
    PERFORM leasehold.use_indexes(), set_config('synchronous_commit', 'off', true);
    DELETE FROM leasehold.logs
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM leasehold.logs WHERE seq = ANY (seqs) LIMIT most));
    GET DIAGNOSTICS dropped = ROW_COUNT;
    DELETE FROM leasehold.dropped_logs WHERE seq = ANY (seqs);
    RETURN dropped;
END $$;

-- Drops the oldest rows until `wanted` bytes or `most` rows have gone, and returns the bytes. It passes over
-- rows that an append is deleting, so the two never wait for each other.
CREATE FUNCTION leasehold.drop_oldest_logs(wanted bigint, most bigint, row_cost bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    r record;
    freed bigint := 0;
BEGIN
    PERFORM leasehold.use_indexes(), set_config('synchronous_commit', 'off', true);
    FOR r IN SELECT ctid, seq, salt, attempt, start, stop FROM leasehold.logs
        ORDER BY written, seq, start LIMIT most FOR UPDATE SKIP LOCKED
    LOOP
        EXIT WHEN freed >= wanted;
        DELETE FROM leasehold.logs WHERE ctid = r.ctid;
        INSERT INTO leasehold.dropped_logs AS old VALUES (r.seq, r.salt, r.attempt, r.stop)
        ON CONFLICT (seq, salt, attempt) DO UPDATE SET stop = greatest(old.stop, excluded.stop);
        freed := freed + r.stop - r.start + row_cost;
    END LOOP;
    RETURN freed;
END $$;
