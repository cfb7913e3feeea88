SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA leasehold;
CREATE FUNCTION leasehold.add_entries(text[], text[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.entries (kind, name, body) SELECT * FROM unnest($1, $2, $3);
END $_$;
CREATE FUNCTION leasehold.add_jobs(bigint[], bigint[], text[], text[], bigint[], bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.jobs SELECT * FROM unnest($1, $2, $3, $4, $5, $6, $7);
END $_$;
CREATE FUNCTION leasehold.add_journal(bigint[], bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.journal (last_task, last_job, moves) VALUES ($1[1], $2[1], $3[1]);
END $_$;
CREATE FUNCTION leasehold.add_packs(bigint[], bigint[], bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.packs (page, part, mask, data) SELECT * FROM unnest($1, $2, $3, $4);
END $_$;
CREATE FUNCTION leasehold.append_log(of_seq bigint, of_salt bigint, of_attempt bigint, place bigint, bytes bytea, half bigint, row_bytes bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION leasehold.beat(at_epoch bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    server text;
BEGIN
    SELECT url INTO server FROM leasehold.seat WHERE epoch = at_epoch;
    IF NOT FOUND THEN
        RAISE 'another server has taken over the store' USING errcode = 'LH001';
    END IF;
    PERFORM leasehold.note_presence(server), nextval('leasehold.beats');
END $$;
CREATE FUNCTION leasehold.drop_entries(text[], text[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(kind, name) LOOP
        DELETE FROM leasehold.entries WHERE kind = r.kind AND name = r.name AND revision = (
            SELECT revision FROM leasehold.entries WHERE kind = r.kind AND name = r.name
            ORDER BY revision DESC LIMIT 1
        );
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.drop_jobs(bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    gone bigint;
BEGIN
    FOREACH gone IN ARRAY $1 LOOP
        DELETE FROM leasehold.jobs WHERE seq = gone;
        DELETE FROM leasehold.plans WHERE seq = gone;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.drop_keys(text[], text[], text[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3, $4) AS given(kind, tenant, key, seq) LOOP
        DELETE FROM leasehold.keys WHERE kind = r.kind AND tenant = r.tenant AND key = r.key AND seq = r.seq;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.drop_logs(seqs bigint[], most bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    dropped bigint;
BEGIN
    PERFORM leasehold.use_indexes(), set_config('synchronous_commit', 'off', true);
    DELETE FROM leasehold.logs
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM leasehold.logs WHERE seq = ANY (seqs) LIMIT most));
    GET DIAGNOSTICS dropped = ROW_COUNT;
    RETURN dropped;
END $$;
CREATE FUNCTION leasehold.drop_packs(bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    DELETE FROM leasehold.packs WHERE id = ANY ($1);
END $_$;
CREATE FUNCTION leasehold.drop_requests(text[], text[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(id, tenant) LOOP
        DELETE FROM leasehold.requests WHERE id = r.id AND tenant = r.tenant;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.drop_tallies(text[], bigint[], text[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(scope, span, queue) LOOP
        DELETE FROM leasehold.tallies WHERE scope = r.scope AND span = r.span AND queue = r.queue;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.end_blockers() RETURNS void
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION leasehold.fence(at_epoch bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION leasehold.fold(bigint[], bigint[], bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    DELETE FROM leasehold.folded WHERE upto = $1[1];
    IF NOT FOUND THEN
        RAISE 'another fold came first';
    END IF;
    INSERT INTO leasehold.folded VALUES ($2[1], $3[1], $4[1]);
    DELETE FROM leasehold.journal WHERE id > $1[1] AND id <= $2[1];
END $_$;
CREATE FUNCTION leasehold.forget_presence(since timestamp with time zone, till timestamp with time zone, server text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM leasehold.presence WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM leasehold.presence WHERE at BETWEEN since AND till AND url = coalesce(server, url)
        FOR UPDATE SKIP LOCKED
    ));
END $$;
CREATE FUNCTION leasehold.insist_on_sync() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
END $$;
CREATE FUNCTION leasehold.note_presence(server text) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION leasehold.observe(known bigint, server text) RETURNS TABLE(epoch bigint, beat bigint, url text)
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF known = (SELECT version FROM leasehold.schema_version) THEN
        PERFORM leasehold.note_presence(server);
        RETURN QUERY SELECT seat.epoch, beats.last_value, seat.url FROM leasehold.seat, leasehold.beats;
    END IF;
END $$;
CREATE FUNCTION leasehold.put_keys(text[], text[], text[], bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.keys SELECT * FROM unnest($1, $2, $3, $4, $5)
    ON CONFLICT (kind, tenant, key) DO UPDATE SET seq = excluded.seq, salt = excluded.salt;
END $_$;
CREATE FUNCTION leasehold.put_plans(bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.plans SELECT * FROM unnest($1, $2)
    ON CONFLICT (seq) DO UPDATE SET plan = excluded.plan;
END $_$;
CREATE FUNCTION leasehold.put_requests(text[], text[], bigint[], bigint[], bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.requests SELECT * FROM unnest($1, $2, $3, $4, $5, $6)
    ON CONFLICT (id, tenant) DO UPDATE
    SET digest = excluded.digest, at = excluded.at, overtook = excluded.overtook, receipt = excluded.receipt;
END $_$;
CREATE FUNCTION leasehold.put_tallies(text[], bigint[], text[], bigint[], bytea[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.tallies SELECT * FROM unnest($1, $2, $3, $4, $5, $6)
    ON CONFLICT (scope, span, queue)
    DO UPDATE SET nonzero = excluded.nonzero, totals = excluded.totals, pages = excluded.pages;
END $_$;
CREATE FUNCTION leasehold.register(seen_epoch bigint, seen_beat bigint, server text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM leasehold.insist_on_sync();
    UPDATE leasehold.seat SET epoch = epoch + 1, url = server
    WHERE epoch = seen_epoch AND (url IS NULL OR seen_beat = (SELECT last_value FROM leasehold.beats));
    IF NOT FOUND THEN
        RAISE 'another server has taken over the store' USING errcode = 'LH001';
    END IF;
    PERFORM leasehold.forget_presence('-infinity', now() - interval '10 s', NULL);
END $$;
CREATE FUNCTION leasehold.resign(at_epoch bigint, server text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE leasehold.seat SET url = NULL WHERE epoch = at_epoch;
    PERFORM leasehold.forget_presence(now() - interval '30 s', 'infinity', server);
END $$;
CREATE FUNCTION leasehold.set_jobs(bigint[], text[], bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3, $4) AS given(seq, state, cancelled, finished_at) LOOP
        UPDATE leasehold.jobs SET state = r.state, cancelled = r.cancelled, finished_at = r.finished_at
        WHERE seq = r.seq;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.shrink_packs(bigint[], bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(id, mask, data) LOOP
        UPDATE leasehold.packs SET mask = r.mask, data = r.data WHERE id = r.id;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.use_indexes() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
        set_config('enable_sort', 'off', true), set_config('jit', 'off', true),
        set_config('max_parallel_workers_per_gather', '0', true);
END $$;
CREATE SEQUENCE leasehold.beats
    START WITH 0
    INCREMENT BY 1
    MINVALUE 0
    NO MAXVALUE
    CACHE 1;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE leasehold.entries (
    kind text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    revision bigint NOT NULL,
    body bytea NOT NULL
);
ALTER TABLE leasehold.entries ALTER COLUMN revision ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME leasehold.entries_revision_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE leasehold.folded (
    upto bigint NOT NULL,
    last_task bigint NOT NULL,
    last_job bigint NOT NULL
);
CREATE TABLE leasehold.jobs (
    seq bigint NOT NULL,
    salt bigint NOT NULL,
    tenant text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    cancelled bigint NOT NULL,
    finished_at bigint NOT NULL,
    head bytea NOT NULL
);
CREATE TABLE leasehold.journal (
    id bigint NOT NULL,
    last_task bigint NOT NULL,
    last_job bigint NOT NULL,
    moves bytea NOT NULL
)
WITH (vacuum_truncate='false');
ALTER TABLE ONLY leasehold.journal ALTER COLUMN moves SET STORAGE EXTERNAL;
ALTER TABLE leasehold.journal ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME leasehold.journal_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE leasehold.keys (
    kind text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    key text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    salt bigint NOT NULL
);
CREATE TABLE leasehold.logs (
    seq bigint NOT NULL,
    salt bigint NOT NULL,
    attempt bigint NOT NULL,
    start bigint NOT NULL,
    stop bigint NOT NULL,
    data bytea NOT NULL
);
CREATE TABLE leasehold.packs (
    id bigint NOT NULL,
    page bigint NOT NULL,
    mask bigint NOT NULL,
    part smallint NOT NULL,
    data bytea NOT NULL
)
WITH (toast_tuple_target='8160');
ALTER TABLE ONLY leasehold.packs ALTER COLUMN data SET STORAGE EXTERNAL;
ALTER TABLE leasehold.packs ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME leasehold.packs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE leasehold.plans (
    seq bigint NOT NULL,
    plan bytea NOT NULL
);
CREATE TABLE leasehold.presence (
    at timestamp with time zone NOT NULL,
    url text NOT NULL COLLATE pg_catalog."C"
);
ALTER TABLE ONLY leasehold.presence REPLICA IDENTITY FULL;
CREATE TABLE leasehold.requests (
    id text NOT NULL COLLATE pg_catalog."C",
    tenant text NOT NULL COLLATE pg_catalog."C",
    digest bigint NOT NULL,
    at bigint NOT NULL,
    overtook bigint NOT NULL,
    receipt bytea NOT NULL
);
CREATE TABLE leasehold.schema_version (
    version bigint NOT NULL
);
ALTER TABLE ONLY leasehold.schema_version REPLICA IDENTITY FULL;
CREATE TABLE leasehold.seat (
    epoch bigint NOT NULL,
    url text
);
ALTER TABLE ONLY leasehold.seat REPLICA IDENTITY FULL;
CREATE TABLE leasehold.tallies (
    scope text NOT NULL COLLATE pg_catalog."C",
    span bigint NOT NULL,
    queue text NOT NULL COLLATE pg_catalog."C",
    nonzero bigint NOT NULL,
    totals bytea NOT NULL,
    pages bytea NOT NULL
)
WITH (fillfactor='70');
ALTER TABLE ONLY leasehold.tallies ALTER COLUMN pages SET STORAGE EXTERNAL;
COPY leasehold.entries (kind, name, revision, body) FROM stdin;
pause	q	1	\\x7b7d
limit	q	2	\\x7b7d
\.
COPY leasehold.folded (upto, last_task, last_job) FROM stdin;
1	70000	2
\.
COPY leasehold.jobs (seq, salt, tenant, state, cancelled, finished_at, head) FROM stdin;
1	591751049	default	running	0	-1	\\x7b227375626d69747465645f6174223a22313937302d30312d30315430303a30303a30302e3030315a222c226e616d65223a226a6f622031222c226b6579223a226b222c226d657461223a7b226f776e6572223a225a6fc3ab227d2c22666972696e67223a7b227363686564756c65223a226e696768746c79222c226174223a22323032372d30312d31355430383a30303a30302e3030305a227d7d
2	591751049	t	cancelled	1	9	\\x7b227375626d69747465645f6174223a22313937302d30312d30315430303a30303a30302e3030315a222c226e616d65223a226a6f622032222c226d657461223a7b226f776e6572223a225a6fc3ab227d7d
\.
COPY leasehold.journal (id, last_task, last_job, moves) FROM stdin;
2	70000	0	\\x01000941000174017101c5080910010764656661756c740764656661756c74
\.
COPY leasehold.keys (kind, tenant, key, seq, salt) FROM stdin;
task	t	k	1	591751049
job	default	k	1	591751049
\.
COPY leasehold.logs (seq, salt, attempt, start, stop, data) FROM stdin;
1	591751049	2	0	14	\\x736f6d65206f75747075740a00ff
\.
COPY leasehold.packs (id, page, mask, part, data) FROM stdin;
1	0	62	0	\\x400d8967452310013a367b227363686564756c65223a226e696768746c79222c226174223a22323032372d30312d31355430383a30303a30302e3030305a227d080d896745231001000000
2	1093	281474976710656	0	\\x130d8967452310011801258967452330f0a204
3	0	62	1	\\xee027b2272756e223a5b226563686f222c226869225d2c22656e76223a7b2241223a2231227d2c22776f726b646972223a222f77222c226e616d65223a226e222c227175657565223a2271222c2274656e616e74223a2274222c227072696f72697479223a2d332c2264656c6179223a223173222c226174223a22323033302d30312d30315430303a30303a30302e3030305a222c2274696d656f7574223a223168222c2272657472696573223a322c226261636b6f6666223a223273222c226c6f73745f72657472696573223a312c226578636c7573697665223a747275652c226b6579223a226b222c2273657269616c223a2273222c226d657461223a7b226d223a2276227d2c227265736f7572636573223a7b22637075223a302e352c226d656d6f7279223a343239343936373239367d2c226c6162656c73223a7b226f73223a226c696e7578227d2c226c696d697473223a5b226c225d2c2268656467655f6166746572223a22356d227d0d7b226b696e64223a226b227d000000
4	1093	281474976710656	1	\\x0d7b226b696e64223a226b227d
5	0	62	2	\\x3c08022a3708011210010101010101010101010101010101011a06776f726b65722210090909090909090909090909090909092803300438904e480201030801030804030806
6	1093	281474976710656	2	\\x3c08022a3708011210010101010101010101010101010101011a06776f726b65722210090909090909090909090909090909092803300438904e4802
7	0	2	4	\\x167b2261223a205b312c20225c7530303030225d207d
8	1093	281474976710656	5	\\x045b315d
9	0	2	2	\\x8c0108051007180120022a4208021210020202020202020202020202020202021a06776f726b65722210090909090909090909090909090909092803300438904e4802520963616e63656c6c6564323b7b22636f6465223a22657869745f737461747573222c226d657373616765223a226e756c205c753030303020616e6420c3bc6ec3af636f6465227d3808
10	1093	281474976710656	2	\\x4b08032a4408011210010101010101010101010101010101011a06776f726b65722210090909090909090909090909090909092803300438904e48025a0973756363656564656460023809
11	0	2	3	\\x80010a7d08011210010101010101010101010101010101011a06776f726b657238904e42117b22677075223a5b2230222c2231225d7d48025a066661696c656460016803723b7b22636f6465223a22657869745f737461747573222c226d657373616765223a226e756c205c753030303020616e6420c3bc6ec3af636f6465227d
12	1093	281474976710656	6	\\x09225c753030303022
\.
COPY leasehold.plans (seq, plan) FROM stdin;
1	\\x7b226e616d65223a226a6f622031222c2274656e616e74223a2264656661756c74222c226b6579223a226b222c226d657461223a7b226f776e6572223a225a6fc3ab227d2c227374657073223a5b7b2273706563223a7b2272756e223a2274727565222c226e616d65223a2273746570227d2c2274726967676572223a7b226e65656473223a22737563636565646564227d7d5d7d
2	\\x7b226e616d65223a226a6f622032222c2274656e616e74223a2274222c226b6579223a6e756c6c2c226d657461223a7b226f776e6572223a225a6fc3ab227d2c227374657073223a5b7b2273706563223a7b2272756e223a2274727565222c226e616d65223a2273746570227d2c2274726967676572223a7b226e65656473223a22737563636565646564227d7d5d7d
\.
COPY leasehold.presence (at, url) FROM stdin;
2026-12-25 09:16:42.525756+00	http://127.0.0.1:1
\.
COPY leasehold.requests (id, tenant, digest, at, overtook, receipt) FROM stdin;
a	default	-2	5	0	\\x7b227461736b73223a7b226669727374223a2274312d686d61737739222c22636f756e74223a322c226475706c696361746573223a5b5b312c2274392d686d61737739225d5d7d7d
b	default	-2	6	1	\\x7b226a6f62223a7b226964223a226a312d686d61737739222c226475706c6963617465223a747275657d7d
\.
COPY leasehold.schema_version (version) FROM stdin;
1
\.
COPY leasehold.seat (epoch, url) FROM stdin;
1	http://127.0.0.1:1
\.
COPY leasehold.tallies (scope, span, queue, nonzero, totals, pages) FROM stdin;
all	0		175	\\xaf01010101010101	\\x00af01010101010101
all	1		9	\\x090101	\\xc508090101
job 0	0		175	\\xaf01010101010101	\\x00af01010101010101
job 1	1		9	\\x090101	\\xc508090101
queues	0	default	166	\\xa60101010101	\\x00a60101010101
queues	0	q	9	\\x090101	\\x00090101
queues	1	default	9	\\x090101	\\xc508090101
tenant default	0	default	166	\\xa60101010101	\\x00a60101010101
tenant default	1	default	9	\\x090101	\\xc508090101
tenant t	0	q	9	\\x090101	\\x00090101
\.
SELECT pg_catalog.setval('leasehold.beats', 0, true);
SELECT pg_catalog.setval('leasehold.entries_revision_seq', 2, true);
SELECT pg_catalog.setval('leasehold.journal_id_seq', 2, true);
SELECT pg_catalog.setval('leasehold.packs_id_seq', 12, true);
ALTER TABLE ONLY leasehold.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (kind, name, revision);
ALTER TABLE ONLY leasehold.folded
    ADD CONSTRAINT folded_pkey PRIMARY KEY (upto);
ALTER TABLE ONLY leasehold.journal
    ADD CONSTRAINT journal_pkey PRIMARY KEY (id);
ALTER TABLE ONLY leasehold.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (kind, tenant, key);
ALTER TABLE ONLY leasehold.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (seq, salt, attempt, start);
ALTER TABLE ONLY leasehold.packs
    ADD CONSTRAINT packs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY leasehold.plans
    ADD CONSTRAINT plans_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY leasehold.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (id, tenant);
ALTER TABLE ONLY leasehold.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (scope, span, queue);
CREATE INDEX jobs_by_finish ON leasehold.jobs USING btree (finished_at, seq) WHERE (finished_at >= 0);
CREATE UNIQUE INDEX jobs_by_seq ON leasehold.jobs USING btree (seq NULLS FIRST);
ALTER TABLE ONLY leasehold.jobs REPLICA IDENTITY USING INDEX jobs_by_seq;
CREATE INDEX jobs_by_state ON leasehold.jobs USING btree (state, seq);
CREATE INDEX jobs_by_tenant ON leasehold.jobs USING btree (tenant, state, seq);
CREATE INDEX packs_by_page ON leasehold.packs USING btree (page);
CREATE INDEX presence_by_age ON leasehold.presence USING btree (at);
CREATE INDEX requests_by_age ON leasehold.requests USING btree (at);
CREATE INDEX requests_that_overtook ON leasehold.requests USING btree (overtook) WHERE (overtook = 1);
