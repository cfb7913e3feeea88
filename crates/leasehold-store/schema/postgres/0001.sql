-- docs/storage.md explains these tables. Times are milliseconds since 1970.
--
-- While a long transaction holds back vacuum, every old version of a row stays and has to be stepped
-- over. So no row here is updated again and again: what changes often is inserted anew, and is read
-- from the young end of an index.

CREATE TABLE leasehold.seat (epoch bigint NOT NULL, url text);
INSERT INTO leasehold.seat VALUES (0, NULL);

-- A sequence leaves no old versions behind.
CREATE SEQUENCE leasehold.beats MINVALUE 0;
PERFORM nextval('leasehold.beats');

CREATE TABLE leasehold.presence (at timestamptz NOT NULL, url text COLLATE "C" NOT NULL);
CREATE INDEX presence_by_age ON leasehold.presence (at);

CREATE TABLE leasehold.packs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    page bigint NOT NULL,
    mask bigint NOT NULL,
    part smallint NOT NULL,
    data bytea NOT NULL
) WITH (toast_tuple_target = 8160);
CREATE INDEX packs_by_page ON leasehold.packs (page);

CREATE TABLE leasehold.journal (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    last_task bigint NOT NULL,
    last_job bigint NOT NULL,
    moves bytea NOT NULL
) WITH (vacuum_truncate = false);

CREATE TABLE leasehold.folded (
    upto bigint PRIMARY KEY,
    last_task bigint NOT NULL,
    last_job bigint NOT NULL
);
INSERT INTO leasehold.folded VALUES (0, 0, 0);

CREATE TABLE leasehold.tallies (
    scope text COLLATE "C",
    span bigint,
    queue text COLLATE "C",
    nonzero bigint NOT NULL,
    totals bytea NOT NULL,
    pages bytea NOT NULL,
    PRIMARY KEY (scope, span, queue)
) WITH (fillfactor = 70);

CREATE TABLE leasehold.jobs (
    seq bigint NOT NULL,
    salt bigint NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL,
    cancelled bigint NOT NULL,
    finished_at bigint NOT NULL, -- -1 until then
    head bytea NOT NULL
);
-- With a primary key the planner could list the jobs of a rare state by filtering all jobs in order.
-- No query asks for this order.
CREATE UNIQUE INDEX jobs_by_seq ON leasehold.jobs (seq NULLS FIRST);
CREATE INDEX jobs_by_state ON leasehold.jobs (state, seq);
CREATE INDEX jobs_by_tenant ON leasehold.jobs (tenant, state, seq);
CREATE INDEX jobs_by_finish ON leasehold.jobs (finished_at, seq) WHERE finished_at >= 0;

CREATE TABLE leasehold.plans (seq bigint PRIMARY KEY, plan bytea NOT NULL);

CREATE TABLE leasehold.keys (
    kind text COLLATE "C",
    tenant text COLLATE "C",
    key text COLLATE "C",
    seq bigint NOT NULL,
    salt bigint NOT NULL,
    PRIMARY KEY (kind, tenant, key)
);

CREATE TABLE leasehold.requests (
    id text COLLATE "C",
    tenant text COLLATE "C",
    digest bigint NOT NULL,
    at bigint NOT NULL,
    overtook bigint NOT NULL,
    receipt bytea NOT NULL,
    PRIMARY KEY (id, tenant)
);
CREATE INDEX requests_by_age ON leasehold.requests (at);
CREATE INDEX requests_that_overtook ON leasehold.requests (overtook) WHERE overtook = 1;

-- A name has one row. `revision` puts it at the young end of its old versions.
CREATE TABLE leasehold.entries (
    kind text COLLATE "C",
    name text COLLATE "C",
    revision bigint GENERATED ALWAYS AS IDENTITY,
    body bytea NOT NULL,
    PRIMARY KEY (kind, name, revision)
);

-- Each row holds the bytes of an attempt's log from `start` up to `stop`.
CREATE TABLE leasehold.logs (
    seq bigint,
    salt bigint,
    attempt bigint,
    start bigint,
    stop bigint NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (seq, salt, attempt, start)
);

-- Compressing these would cost a commit more than writing them.
ALTER TABLE leasehold.packs ALTER data SET STORAGE EXTERNAL;
ALTER TABLE leasehold.journal ALTER moves SET STORAGE EXTERNAL;
ALTER TABLE leasehold.tallies ALTER pages SET STORAGE EXTERNAL;

-- A database that publishes all its tables refuses to change those that have no identity.
ALTER TABLE leasehold.schema_version REPLICA IDENTITY FULL;
ALTER TABLE leasehold.seat REPLICA IDENTITY FULL;
ALTER TABLE leasehold.presence REPLICA IDENTITY FULL;
ALTER TABLE leasehold.jobs REPLICA IDENTITY USING INDEX jobs_by_seq;

-- Every query here has an index made for it. Statistics, which are often stale on a table that has
-- just filled, must not talk the planner out of it. This lasts until the transaction ends.
CREATE FUNCTION leasehold.use_indexes() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
        set_config('enable_sort', 'off', true), set_config('jit', 'off', true),
        set_config('max_parallel_workers_per_gather', '0', true);
END $$;

-- Every other level waits for the disk already, and some for a replica too.
CREATE FUNCTION leasehold.insist_on_sync() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;

-- The seat

CREATE FUNCTION leasehold.note_presence(server text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM leasehold.use_indexes(), set_config('synchronous_commit', 'off', true);
    IF current_setting('transaction_read_only') = 'on' THEN
        RAISE read_only_sql_transaction;
    END IF;
    IF server IS NOT NULL AND NOT EXISTS (
        SELECT FROM leasehold.presence WHERE at BETWEEN now() - interval '1 s' AND now() AND url = server
    ) THEN
        INSERT INTO leasehold.presence VALUES (now(), server);
        PERFORM leasehold.forget_presence(now() - interval '30 s', now() - interval '10 s', NULL);
    END IF;
END $$;

-- It skips locked rows, so that no server waits for one that is frozen.
CREATE FUNCTION leasehold.forget_presence(since timestamptz, till timestamptz, server text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM leasehold.presence WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM leasehold.presence WHERE at BETWEEN since AND till AND url = coalesce(server, url)
        FOR UPDATE SKIP LOCKED
    ));
END $$;

-- No row unless the schema is at the version that the caller knows.
CREATE FUNCTION leasehold.observe(known bigint, server text)
RETURNS TABLE (epoch bigint, beat bigint, url text) LANGUAGE plpgsql AS $$
BEGIN
    IF known = (SELECT version FROM leasehold.schema_version) THEN
        PERFORM leasehold.note_presence(server);
        RETURN QUERY SELECT seat.epoch, beats.last_value, seat.url FROM leasehold.seat, leasehold.beats;
    END IF;
END $$;

-- The update waits for every write that holds the seat's row, and makes all later ones fail.
CREATE FUNCTION leasehold.register(seen_epoch bigint, seen_beat bigint, server text)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM leasehold.insist_on_sync();
    UPDATE leasehold.seat SET epoch = epoch + 1, url = server
    WHERE epoch = seen_epoch AND (url IS NULL OR seen_beat = (SELECT last_value FROM leasehold.beats));
    IF NOT FOUND THEN
        RAISE 'another server has taken over the store' USING errcode = 'LH001';
    END IF;
    PERFORM leasehold.forget_presence('-infinity', now() - interval '10 s', NULL);
END $$;

-- Ends the sessions that keep a registration waiting: writes of the old epoch, and rivals whose client
-- has stopped in mid-message. No timeout of the database ends those.
CREATE FUNCTION leasehold.end_blockers() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_terminate_backend(pid) FROM (
        WITH on_seat AS MATERIALIZED (
            SELECT pid, mode FROM pg_locks WHERE relation = 'leasehold.seat'::regclass
            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        )
        SELECT DISTINCT blocker.pid
        FROM on_seat waiter, unnest(pg_blocking_pids(waiter.pid)) blocker(pid)
        JOIN on_seat held USING (pid) JOIN pg_stat_activity activity USING (pid)
        WHERE waiter.mode = 'RowExclusiveLock'
        AND (held.mode = 'RowShareLock' OR activity.wait_event = 'ClientRead')
    ) blockers;
END $$;

CREATE FUNCTION leasehold.beat(at_epoch bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    server text;
BEGIN
    SELECT url INTO server FROM leasehold.seat WHERE epoch = at_epoch;
    IF NOT FOUND THEN
        RAISE 'another server has taken over the store' USING errcode = 'LH001';
    END IF;
    PERFORM leasehold.note_presence(server), nextval('leasehold.beats');
END $$;

CREATE FUNCTION leasehold.resign(at_epoch bigint, server text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE leasehold.seat SET url = NULL WHERE epoch = at_epoch;
    PERFORM leasehold.forget_presence(now() - interval '30 s', 'infinity', server);
END $$;

-- A write is one statement: `SELECT fence(...)` and then a call for each step, whose arguments are the
-- columns of its rows. Functions keep their plans, which a client behind PgBouncer cannot. If a step looks
-- rows up, `use_indexes()` is called before it.

-- Its calls stand in assignments, which need no plan as a `PERFORM` does.
CREATE FUNCTION leasehold.fence(at_epoch bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    done text := set_config('plan_cache_mode', 'force_generic_plan', true);
BEGIN
    -- Without the lock, a write could pass this check and land after a successor has loaded.
    PERFORM FROM leasehold.seat WHERE epoch = at_epoch FOR SHARE;
    IF NOT FOUND THEN
        RAISE 'another server has taken over the store' USING errcode = 'LH001';
    END IF;
    done := leasehold.insist_on_sync();
END $$;

CREATE FUNCTION leasehold.fold(bigint[], bigint[], bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM leasehold.folded WHERE upto = $1[1];
    IF NOT FOUND THEN
        RAISE 'another fold came first';
    END IF;
    INSERT INTO leasehold.folded VALUES ($2[1], $3[1], $4[1]);
    DELETE FROM leasehold.journal WHERE id > $1[1] AND id <= $2[1];
END $$;

CREATE FUNCTION leasehold.put_tallies(text[], bigint[], text[], bigint[], bytea[], bytea[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.tallies SELECT * FROM unnest($1, $2, $3, $4, $5, $6)
    ON CONFLICT (scope, span, queue)
    DO UPDATE SET nonzero = excluded.nonzero, totals = excluded.totals, pages = excluded.pages;
END $$;

CREATE FUNCTION leasehold.add_packs(bigint[], bigint[], bigint[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.packs (page, part, mask, data) SELECT * FROM unnest($1, $2, $3, $4);
END $$;

CREATE FUNCTION leasehold.add_journal(bigint[], bigint[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.journal (last_task, last_job, moves) VALUES ($1[1], $2[1], $3[1]);
END $$;

CREATE FUNCTION leasehold.add_jobs(bigint[], bigint[], text[], text[], bigint[], bigint[], bytea[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.jobs SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7);
END $$;

CREATE FUNCTION leasehold.put_plans(bigint[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.plans SELECT * FROM unnest($1, $2)
    ON CONFLICT (seq) DO UPDATE SET plan = excluded.plan;
END $$;

CREATE FUNCTION leasehold.put_keys(text[], text[], text[], bigint[], bigint[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.keys SELECT * FROM unnest($1, $2, $3, $4, $5)
    ON CONFLICT (kind, tenant, key) DO UPDATE SET seq = excluded.seq, salt = excluded.salt;
END $$;

CREATE FUNCTION leasehold.put_requests(text[], text[], bigint[], bigint[], bigint[], bytea[])
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.requests SELECT * FROM unnest($1, $2, $3, $4, $5, $6)
    ON CONFLICT (id, tenant) DO UPDATE
    SET digest = excluded.digest, at = excluded.at, overtook = excluded.overtook, receipt = excluded.receipt;
END $$;

CREATE FUNCTION leasehold.add_entries(text[], text[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO leasehold.entries (kind, name, body) SELECT * FROM unnest($1, $2, $3);
END $$;

-- The steps that look rows up use no join. It would be planned once, perhaps while its table is empty,
-- and might then scan the whole table for ever after.

CREATE FUNCTION leasehold.drop_tallies(text[], bigint[], text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(scope, span, queue) LOOP
        DELETE FROM leasehold.tallies WHERE scope = r.scope AND span = r.span AND queue = r.queue;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.shrink_packs(bigint[], bigint[], bytea[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(id, mask, data) LOOP
        UPDATE leasehold.packs SET mask = r.mask, data = r.data WHERE id = r.id;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.drop_packs(bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM leasehold.packs WHERE id = ANY ($1);
END $$;

CREATE FUNCTION leasehold.set_jobs(bigint[], text[], bigint[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3, $4) AS given(seq, state, cancelled, finished_at) LOOP
        UPDATE leasehold.jobs SET state = r.state, cancelled = r.cancelled, finished_at = r.finished_at
        WHERE seq = r.seq;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.drop_jobs(bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    gone bigint;
BEGIN
    FOREACH gone IN ARRAY $1 LOOP
        DELETE FROM leasehold.jobs WHERE seq = gone;
        DELETE FROM leasehold.plans WHERE seq = gone;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.drop_keys(text[], text[], text[], bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3, $4) AS given(kind, tenant, key, seq) LOOP
        DELETE FROM leasehold.keys WHERE kind = r.kind AND tenant = r.tenant AND key = r.key AND seq = r.seq;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.drop_requests(text[], text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(id, tenant) LOOP
        DELETE FROM leasehold.requests WHERE id = r.id AND tenant = r.tenant;
    END LOOP;
END $$;

CREATE FUNCTION leasehold.drop_entries(text[], text[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(kind, name) LOOP
        DELETE FROM leasehold.entries WHERE kind = r.kind AND name = r.name AND revision = (
            SELECT revision FROM leasehold.entries WHERE kind = r.kind AND name = r.name
            ORDER BY revision DESC LIMIT 1
        );
    END LOOP;
END $$;

-- Logs. They do not wait for the disk: the commit of the attempt's end flushes them with itself.

CREATE FUNCTION leasehold.append_log(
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

CREATE FUNCTION leasehold.drop_logs(seqs bigint[], most bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    dropped bigint;
BEGIN
    PERFORM leasehold.use_indexes(), set_config('synchronous_commit', 'off', true);
    DELETE FROM leasehold.logs
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM leasehold.logs WHERE seq = ANY (seqs) LIMIT most));
    GET DIAGNOSTICS dropped = ROW_COUNT;
    RETURN dropped;
END $$;
