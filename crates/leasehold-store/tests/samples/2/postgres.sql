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
CREATE FUNCTION leasehold.add_children(bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.children SELECT * FROM unnest($1, $2);
END $_$;
CREATE FUNCTION leasehold.add_deleted(bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.deleted SELECT * FROM unnest($1, $2) ON CONFLICT DO NOTHING;
END $_$;
CREATE FUNCTION leasehold.add_entries(text[], text[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.entries (kind, name, body) SELECT * FROM unnest($1, $2, $3);
END $_$;
CREATE FUNCTION leasehold.add_events(bigint[], bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.events SELECT * FROM unnest($1, $2, $3)
    ON CONFLICT (task, number) DO UPDATE SET value = excluded.value;
END $_$;
CREATE FUNCTION leasehold.add_expiries(bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.expiries SELECT * FROM unnest($1, $2) ON CONFLICT DO NOTHING;
END $_$;
CREATE FUNCTION leasehold.add_feed(bigint[], bigint[], bigint[], bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.feed SELECT * FROM unnest($1, $2, $3, $4, $5);
END $_$;
CREATE FUNCTION leasehold.add_indexed(bigint[], bigint[], bigint[], bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.indexed SELECT * FROM unnest($1, $2, $3, $4, $5);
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
CREATE FUNCTION leasehold.add_messages(bigint[], bigint[], bytea[], bytea[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.messages SELECT * FROM unnest($1, $2, $3, $4, $5)
    ON CONFLICT (task, topic, number) DO UPDATE SET head = excluded.head, value = excluded.value;
END $_$;
CREATE FUNCTION leasehold.add_packs(bigint[], bigint[], bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.packs (page, part, mask, data) SELECT * FROM unnest($1, $2, $3, $4);
END $_$;
CREATE FUNCTION leasehold.add_plan_packs(bigint[], bigint[], bigint[], bigint[], bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.plan_packs (job, revision, page, part, mask, data)
    SELECT * FROM unnest($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING;
END $_$;
CREATE FUNCTION leasehold.add_revived(bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.revived (page) SELECT * FROM unnest($1);
END $_$;
CREATE FUNCTION leasehold.add_terms(bigint[], bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.terms SELECT * FROM unnest($1, $2, $3);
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
CREATE FUNCTION leasehold.drop_attempts(bigint[], bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(task, low, high) LOOP
        DELETE FROM leasehold.attempts WHERE task = r.task AND number BETWEEN r.low AND r.high;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.drop_cached(text[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(tenant, key) LOOP
        DELETE FROM leasehold.cache WHERE tenant = r.tenant AND key = r.key;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.drop_children(bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(parent, child) LOOP
        DELETE FROM leasehold.children WHERE parent = r.parent AND child = r.child;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.drop_contexts(bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    DELETE FROM leasehold.contexts WHERE task = ANY ($1);
END $_$;
CREATE FUNCTION leasehold.drop_deleted(bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(page, mask) LOOP
        DELETE FROM leasehold.deleted WHERE page = r.page AND mask = r.mask;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.drop_discarded(bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    DELETE FROM leasehold.discarded WHERE task = ANY ($1);
END $_$;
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
CREATE FUNCTION leasehold.drop_events(bigint[], bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(task, low, high) LOOP
        DELETE FROM leasehold.events WHERE task = r.task AND number BETWEEN r.low AND r.high;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.drop_expiries(bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(at, owner) LOOP
        DELETE FROM leasehold.expiries WHERE at = r.at AND owner = r.owner;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.drop_indexed(bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    DELETE FROM leasehold.indexed WHERE block = ANY ($1);
END $_$;
CREATE FUNCTION leasehold.drop_job_courses(bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    DELETE FROM leasehold.job_courses WHERE job = ANY ($1);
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
        DELETE FROM leasehold.outlines WHERE job = gone;
        DELETE FROM leasehold.job_courses WHERE job = gone;
        DELETE FROM leasehold.tree_uses WHERE owner = 2 * gone + 1;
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
    DELETE FROM leasehold.dropped_logs WHERE seq = ANY (seqs);
    RETURN dropped;
END $$;
CREATE FUNCTION leasehold.drop_messages(bigint[], bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(task, low, high) LOOP
        DELETE FROM leasehold.messages WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM leasehold.messages WHERE task = r.task AND number BETWEEN r.low AND r.high
            ORDER BY number NULLS FIRST
        ));
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.drop_oldest_logs(wanted bigint, most bigint, row_cost bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION leasehold.drop_packs(bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    DELETE FROM leasehold.packs WHERE id = ANY ($1);
END $_$;
CREATE FUNCTION leasehold.drop_plan_packs(bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    DELETE FROM leasehold.plan_packs WHERE id = ANY ($1);
END $_$;
CREATE FUNCTION leasehold.drop_progress(bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(page, mask) LOOP
        DELETE FROM leasehold.packs WHERE page = r.page AND part = 2 AND (mask & ~r.mask) = 0;
    END LOOP;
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
CREATE FUNCTION leasehold.drop_revived(bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    DELETE FROM leasehold.revived WHERE id = ANY ($1);
END $_$;
CREATE FUNCTION leasehold.drop_saved(bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(task, name) LOOP
        DELETE FROM leasehold.saved WHERE ctid = (
            SELECT ctid FROM leasehold.saved WHERE task = r.task AND name = r.name ORDER BY revision DESC LIMIT 1
        );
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
CREATE FUNCTION leasehold.drop_terms(bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(bucket, block) LOOP
        DELETE FROM leasehold.terms WHERE bucket = r.bucket AND block = r.block;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.drop_tree_owners(bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    DELETE FROM leasehold.tree_uses WHERE owner = ANY ($1);
END $_$;
CREATE FUNCTION leasehold.drop_tree_uses(bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(owner, name) LOOP
        DELETE FROM leasehold.tree_uses WHERE owner = r.owner AND name = r.name;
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
CREATE FUNCTION leasehold.forget_all(bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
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
CREATE FUNCTION leasehold.mask_packs(bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2) AS given(id, mask) LOOP
        UPDATE leasehold.packs SET mask = r.mask WHERE id = r.id;
    END LOOP;
END $_$;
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
CREATE FUNCTION leasehold.put_attempts(bigint[], bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.attempts SELECT * FROM unnest($1, $2, $3)
    ON CONFLICT (task, number) DO UPDATE SET value = excluded.value;
END $_$;
CREATE FUNCTION leasehold.put_cached(text[], bytea[], bigint[], bytea[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.cache SELECT * FROM unnest($1, $2, $3, $4, $5)
    ON CONFLICT (tenant, key) DO UPDATE SET used_at = excluded.used_at, trees = excluded.trees, value = excluded.value;
END $_$;
CREATE FUNCTION leasehold.put_contexts(bigint[], bigint[], bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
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
END $_$;
CREATE FUNCTION leasehold.put_discarded(bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.discarded SELECT * FROM unnest($1, $2)
    ON CONFLICT (task) DO UPDATE SET upto = excluded.upto;
END $_$;
CREATE FUNCTION leasehold.put_job_courses(bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.job_courses SELECT * FROM unnest($1, $2)
    ON CONFLICT (job) DO UPDATE SET data = excluded.data;
END $_$;
CREATE FUNCTION leasehold.put_keys(text[], text[], text[], bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.keys SELECT * FROM unnest($1, $2, $3, $4, $5)
    ON CONFLICT (kind, tenant, key) DO UPDATE SET seq = excluded.seq, salt = excluded.salt;
END $_$;
CREATE FUNCTION leasehold.put_outlines(bigint[], bigint[], bigint[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.outlines AS old SELECT * FROM unnest($1, $2, $3, $4)
    ON CONFLICT (job) DO UPDATE SET revision = excluded.revision, steps = excluded.steps, data = excluded.data
    WHERE excluded.revision > old.revision;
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
CREATE FUNCTION leasehold.put_saved(bigint[], bytea[], bigint[], bytea[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    PERFORM leasehold.drop_saved($1, $2);
    INSERT INTO leasehold.saved (task, name, number, head, value) SELECT * FROM unnest($1, $2, $3, $4, $5);
END $_$;
CREATE FUNCTION leasehold.put_tallies(text[], bigint[], text[], bigint[], bytea[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.tallies SELECT * FROM unnest($1, $2, $3, $4, $5, $6)
    ON CONFLICT (scope, span, queue)
    DO UPDATE SET nonzero = excluded.nonzero, totals = excluded.totals, pages = excluded.pages;
END $_$;
CREATE FUNCTION leasehold.put_tree_uses(bigint[], bytea[], text[], bytea[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    INSERT INTO leasehold.tree_uses SELECT * FROM unnest($1, $2, $3, $4)
    ON CONFLICT (owner, name) DO UPDATE SET trees = excluded.trees;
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
CREATE FUNCTION leasehold.touch_cached(text[], bytea[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(tenant, key, used_at) LOOP
        UPDATE leasehold.cache SET used_at = r.used_at WHERE tenant = r.tenant AND key = r.key;
    END LOOP;
END $_$;
CREATE FUNCTION leasehold.trim_feed(bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
BEGIN
    DELETE FROM leasehold.feed WHERE newest >= $1[1] AND newest < $2[1];
    UPDATE leasehold.feed SET oldest = newest + 1, interests = 0, data = '' WHERE newest = $2[1];
END $_$;
CREATE FUNCTION leasehold.trim_saved(bigint[], bigint[], bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $_$
DECLARE
    r record;
BEGIN
    FOR r IN SELECT * FROM unnest($1, $2, $3) AS given(task, low, high) LOOP
        DELETE FROM leasehold.saved WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM leasehold.saved WHERE task = r.task AND number BETWEEN r.low AND r.high
            ORDER BY number NULLS FIRST
        ));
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
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE leasehold.attempts (
    task bigint NOT NULL,
    number bigint NOT NULL,
    value bytea NOT NULL
);
CREATE SEQUENCE leasehold.beats
    START WITH 0
    INCREMENT BY 1
    MINVALUE 0
    NO MAXVALUE
    CACHE 1;
CREATE TABLE leasehold.cache (
    tenant text NOT NULL COLLATE pg_catalog."C",
    key bytea NOT NULL,
    used_at bigint NOT NULL,
    trees bytea NOT NULL,
    value bytea NOT NULL
)
WITH (vacuum_truncate='false');
ALTER TABLE ONLY leasehold.cache ALTER COLUMN value SET STORAGE EXTERNAL;
CREATE TABLE leasehold.children (
    parent bigint NOT NULL,
    child bigint NOT NULL
);
CREATE TABLE leasehold.contexts (
    task bigint NOT NULL,
    revision bigint NOT NULL,
    salt bigint NOT NULL,
    last_name bigint NOT NULL,
    forgotten bigint NOT NULL,
    totals bytea NOT NULL
)
WITH (vacuum_truncate='false');
ALTER TABLE leasehold.contexts ALTER COLUMN revision ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME leasehold.contexts_revision_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE leasehold.deleted (
    page bigint NOT NULL,
    mask bigint NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE leasehold.discarded (
    task bigint NOT NULL,
    upto bigint NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE leasehold.dropped_logs (
    seq bigint NOT NULL,
    salt bigint NOT NULL,
    attempt bigint NOT NULL,
    stop bigint NOT NULL
);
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
CREATE TABLE leasehold.events (
    task bigint NOT NULL,
    number bigint NOT NULL,
    value bytea NOT NULL
);
ALTER TABLE ONLY leasehold.events ALTER COLUMN value SET STORAGE EXTERNAL;
CREATE TABLE leasehold.expiries (
    at bigint NOT NULL,
    owner bigint NOT NULL
)
WITH (vacuum_truncate='false');
CREATE TABLE leasehold.feed (
    newest bigint NOT NULL,
    oldest bigint NOT NULL,
    at bigint NOT NULL,
    interests bigint NOT NULL,
    data bytea NOT NULL
)
WITH (toast_tuple_target='8160', vacuum_truncate='false');
ALTER TABLE ONLY leasehold.feed ALTER COLUMN data SET STORAGE EXTERNAL;
CREATE TABLE leasehold.folded (
    upto bigint NOT NULL,
    last_task bigint NOT NULL,
    last_job bigint NOT NULL
);
CREATE TABLE leasehold.indexed (
    block bigint NOT NULL,
    unsettled bigint NOT NULL,
    unread bigint NOT NULL,
    earliest bigint NOT NULL,
    latest bigint NOT NULL
);
CREATE TABLE leasehold.job_courses (
    job bigint NOT NULL,
    data bytea NOT NULL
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
CREATE SEQUENCE leasehold.log_rows
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE TABLE leasehold.logs (
    seq bigint NOT NULL,
    salt bigint NOT NULL,
    attempt bigint NOT NULL,
    start bigint NOT NULL,
    stop bigint NOT NULL,
    data bytea NOT NULL,
    written bigint DEFAULT nextval('leasehold.log_rows'::regclass) NOT NULL
);
CREATE TABLE leasehold.messages (
    task bigint NOT NULL,
    number bigint NOT NULL,
    topic bytea NOT NULL,
    head bytea NOT NULL,
    value bytea NOT NULL
)
WITH (vacuum_truncate='false');
ALTER TABLE ONLY leasehold.messages ALTER COLUMN value SET STORAGE EXTERNAL;
CREATE TABLE leasehold.outlines (
    job bigint NOT NULL,
    revision bigint NOT NULL,
    steps bigint NOT NULL,
    data bytea NOT NULL
);
ALTER TABLE ONLY leasehold.outlines ALTER COLUMN data SET STORAGE EXTERNAL;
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
CREATE TABLE leasehold.plan_packs (
    id bigint NOT NULL,
    job bigint NOT NULL,
    revision bigint NOT NULL,
    page bigint NOT NULL,
    mask bigint NOT NULL,
    part smallint NOT NULL,
    data bytea NOT NULL
)
WITH (toast_tuple_target='8160');
ALTER TABLE ONLY leasehold.plan_packs ALTER COLUMN data SET STORAGE EXTERNAL;
ALTER TABLE leasehold.plan_packs ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME leasehold.plan_packs_id_seq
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
CREATE TABLE leasehold.revived (
    id bigint NOT NULL,
    page bigint NOT NULL
)
WITH (vacuum_truncate='false');
ALTER TABLE leasehold.revived ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME leasehold.revived_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE leasehold.saved (
    task bigint NOT NULL,
    revision bigint NOT NULL,
    number bigint NOT NULL,
    name bytea NOT NULL,
    head bytea NOT NULL,
    value bytea NOT NULL
);
ALTER TABLE ONLY leasehold.saved ALTER COLUMN value SET STORAGE EXTERNAL;
ALTER TABLE leasehold.saved ALTER COLUMN revision ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME leasehold.saved_revision_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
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
CREATE TABLE leasehold.terms (
    bucket bigint NOT NULL,
    block bigint NOT NULL,
    data bytea NOT NULL
)
WITH (toast_tuple_target='8160');
ALTER TABLE ONLY leasehold.terms ALTER COLUMN data SET STORAGE EXTERNAL;
CREATE TABLE leasehold.tree_uses (
    owner bigint NOT NULL,
    name bytea NOT NULL,
    tenant text NOT NULL COLLATE pg_catalog."C",
    trees bytea NOT NULL
)
WITH (vacuum_truncate='false');
COPY leasehold.attempts (task, number, value) FROM stdin;
70030	5	\\x800080000c4cb74f0a4308051210050505050505050505050505050505051a06776f726b65722210090909090909090909090909090909092803300438904e48025a0872656c65617365646002
70030	6	\\x800080009d5c47160a4308061210060606060606060606060606060606061a06776f726b65722210090909090909090909090909090909092803300438904e48025a0872656c65617365646002
\.
COPY leasehold.cache (tenant, key, used_at, trees, value) FROM stdin;
t	\\xbeb202fad109423347b2aa99b332012e862ded3f83df5d6238acb1a60a9ade3e	16	\\x80008000e654ada2beb202fad109423347b2aa99b332012e862ded3f83df5d6238acb1a60a9ade3e	\\x800080005eee1cb07b227461736b223a2274312d686d61737739222c226f7574707574223a5b315d2c226b657074223a7b2274726565223a2262656232303266616431303934323333343762326161393962333332303132653836326465643366383364663564363233386163623161363061396164653365222c22656e7472696573223a312c226279746573223a327d2c227061727473223a5b335d7d
\.
COPY leasehold.children (parent, child) FROM stdin;
70030	70031
\.
COPY leasehold.contexts (task, revision, salt, last_name, forgotten, totals) FROM stdin;
70030	2	591751049	8	1	\\x800080003b97c59c080710151801200828013001380140014801500658076508000000
\.
COPY leasehold.deleted (page, mask) FROM stdin;
\.
COPY leasehold.discarded (task, upto) FROM stdin;
70030	1
\.
COPY leasehold.dropped_logs (seq, salt, attempt, stop) FROM stdin;
\.
COPY leasehold.entries (kind, name, revision, body) FROM stdin;
pause	q	1	\\x80008000057787117b7d
limit	q	2	\\x80008000b9341a447b7d
limit_starts	q	3	\\x80008000f3f205135b5d
hook	ops	4	\\x8000800070081b857b7d
\.
COPY leasehold.events (task, number, value) FROM stdin;
70030	1	\\x80008000ef950b1e080210061a0134
\.
COPY leasehold.expiries (at, owner) FROM stdin;
\.
COPY leasehold.feed (newest, oldest, at, interests, data) FROM stdin;
1	1	17	64	\\x8000800092f682e30a2f0806102218c4c60820929eabb4042a0764656661756c74320b776f726b65725f646965643a04676f6e655801620177
\.
COPY leasehold.folded (upto, last_task, last_job) FROM stdin;
1	70050	3
\.
COPY leasehold.indexed (block, unsettled, unread, earliest, latest) FROM stdin;
\.
COPY leasehold.job_courses (job, data) FROM stdin;
1	\\x800080001b11e72c7b22646561646c696e65223a6e756c6c2c2265787069726564223a66616c73652c226361757365223a7b226f7665726c6170223a226a322d686d61737739227d2c227761697473223a66616c73652c2269735f756e6a7564676564223a66616c73657d
2	\\x800080008744d4d97b22646561646c696e65223a6e756c6c2c2265787069726564223a66616c73652c226361757365223a7b227265706c61636564223a226a332d686d61737739227d2c227761697473223a66616c73652c2269735f756e6a7564676564223a66616c73657d
3	\\x80008000a12893a77b22646561646c696e65223a22313937302d30312d30315430303a30303a30302e3031315a222c2265787069726564223a747275652c226361757365223a7b226661696c757265223a227437303031302d686d61737739227d2c227761697473223a747275652c2269735f756e6a7564676564223a747275652c227472616365223a7b226964223a3334303238323336363932303933383436333436333337343630373433313736383231313435342c22706172656e74223a31383434363734343037333730393535313631332c22666c616773223a332c22626567616e223a22313937302d30312d30315430303a30303a30302e3030345a222c2277616974735f73696e6365223a22313937302d30312d30315430303a30303a30302e3030355a227d7d
\.
COPY leasehold.jobs (seq, salt, tenant, state, cancelled, finished_at, head) FROM stdin;
1	591751049	default	running	0	-1	\\x800080008738af0d7b227375626d69747465645f6174223a22313937302d30312d30315430303a30303a30302e3030315a222c226e616d65223a226a6f622031222c226b6579223a226b222c226d657461223a7b226f776e6572223a225a6fc3ab227d2c22666972696e67223a7b227363686564756c65223a226e696768746c79222c226174223a22323032372d30312d31355430383a30303a30302e3030305a222c2264617465223a22323032372d30312d3135222c2269735f6261636b66696c6c223a747275657d7d
2	591751049	t	cancelled	1	9	\\x800080003ddba07f7b227375626d69747465645f6174223a22313937302d30312d30315430303a30303a30302e3030315a222c226e616d65223a226a6f622032222c226d657461223a7b226f776e6572223a225a6fc3ab227d7d
3	591751049	default	running	0	-1	\\x80008000dc9a253d7b227375626d69747465645f6174223a22313937302d30312d30315430303a30303a30302e3030315a222c226d6574615f696e223a312c22706172616d73223a7b2250223a2276227d2c2273657269616c223a2273227d
\.
COPY leasehold.journal (id, last_task, last_job, moves) FROM stdin;
2	70020	3	\\x8000800041e013f601000941000174017101c5080910010764656661756c740764656661756c7401c6080910000764656661756c740764656661756c74
\.
COPY leasehold.keys (kind, tenant, key, seq, salt) FROM stdin;
task	t	k	1	591751049
job	default	k	1	591751049
\.
COPY leasehold.logs (seq, salt, attempt, start, stop, data, written) FROM stdin;
1	591751049	2	0	14	\\x736f6d65206f75747075740a00ff	1
\.
COPY leasehold.messages (task, number, topic, head, value) FROM stdin;
70030	1	\\x61	\\x8000800013f2298408011005	\\x8000800071c3586b33
\.
COPY leasehold.outlines (job, revision, steps, data) FROM stdin;
1	1	1	\\x8000800045ac97950a147b2274656e616e74223a2264656661756c74227d10e7031a0e7b2272756e223a2274727565227d22120a047374657028880431f46d4fdf8253b3c2
2	1	1	\\x800080005dfdac550a0e7b2274656e616e74223a2274227d10e1031a0e7b2272756e223a2274727565227d22120a0473746570288804319847a58737299945
3	2	7	\\x80008000015a7d7f0a2d7b2272756e223a2274727565222c2274656e616e74223a2264656661756c74222c2272657472696573223a317d10fb251a0c7b226b696e64223a226b227d1a027b7d1a0d7b226966223a2274727565227d1a0d7b227175657565223a2271227d22120a046c69737428860431a71e626ebc7b31cf22270a056974656d7310011a0100200128e50331822e9774ce34740440024806517c412ea8dc290958221f0a056c61746572100128e503315053ee0ea2b033d6380060026a04322e352522230a07636861696e65641002288b0431627407a9e01470323800580260026a04322e352522280a066d6174726978100128e6033194c9acee4c3e56c44001480c511b36abb414918c326a01317001221d0a06636f6d6d697410011a03010304200228e6033113c539b9a2472bf922210a07636c65616e757010031a06000102030405200328880431d4bd45a41c709cc02880f4ee063201733a077265706c61636540014995ea7203dda90219
\.
COPY leasehold.packs (id, page, mask, part, data) FROM stdin;
1	0	62	0	\\x8000800020b42329670d8967452310013a5d7b227363686564756c65223a226e696768746c79222c226174223a22323032372d30312d31355430383a30303a30302e3030305a222c2264617465223a22323032372d30312d3135222c2269735f6261636b66696c6c223a747275657d080d896745231001000000
2	1093	4323737117252386816	0	\\x80008000d821e12e130d8967452310011801258967452330f0a204120d89674523100118032589674523409826160d8967452310011803258967452328013000409f26160d8967452310011803258967452328013001409f26160d896745231001180325896745232804300040a026
3	1094	17196695568	0	\\x8000800034dcefdd0b0d89674523100140e524080d896745231001130d896745231001488ea30455896745235802080d89674523100100
4	0	62	1	\\x800080002089b84fee027b2272756e223a5b226563686f222c226869225d2c22656e76223a7b2241223a2231227d2c22776f726b646972223a222f77222c226e616d65223a226e222c227175657565223a2271222c2274656e616e74223a2274222c227072696f72697479223a2d332c2264656c6179223a223173222c226174223a22323033302d30312d30315430303a30303a30302e3030305a222c2274696d656f7574223a223168222c2272657472696573223a322c226261636b6f6666223a223273222c226c6f73745f72657472696573223a312c226578636c7573697665223a747275652c226b6579223a226b222c2273657269616c223a2273222c226d657461223a7b226d223a2276227d2c227265736f7572636573223a7b22637075223a302e352c226d656d6f7279223a343239343936373239367d2c226c6162656c73223a7b226f73223a226c696e7578227d2c226c696d697473223a5b226c225d2c2268656467655f6166746572223a22356d227d0d7b226b696e64223a226b227d000000
5	1093	4323737117252386816	1	\\x80008000ea0b543b03010100000000
6	1094	17196695568	1	\\x800080007fc0192e10027b2272756e223a2274727565227d0d7b226b696e64223a226b227d427b2273657269616c223a2273222c2272656365697665223a22676f222c22646561646c696e65223a223164222c226f7665726c6170223a227265706c616365227d86017b2272756e223a226d616b65222c2266696c6573223a5b7b2274726565223a2263363130653835323132643036393763623136316434626134333162613630336632373366656565376463623739323763396666356437346165366362666133227d5d2c226b656570223a5b226f7574225d2c226361636865223a2272656672657368227d467b226b696e64223a226b222c226e616d65223a22746f6c64222c226f6e5f6661696c757265223a7b2272756e223a2270616765227d2c2272657461696e223a22343064227d
7	0	62	2	\\x80008000e61890a23c08022a3708011210010101010101010101010101010101011a06776f726b65722210090909090909090909090909090909092803300438904e480201030801030804030806
8	1093	4323737117252386816	2	\\x800080008729864a3c08022a3708011210010101010101010101010101010101011a06776f726b65722210090909090909090909090909090909092803300438904e4802030801000000
9	1094	17196679184	2	\\x80008000daa69ecd3c08022a3708011210010101010101010101010101010101011a06776f726b65722210090909090909090909090909090909092803300438904e48020308010000
10	1094	16384	3	\\x80008000b3a5e00b95020a4308011210010101010101010101010101010101011a06776f726b65722210090909090909090909090909090909092803300438904e48025a0872656c656173656460020a4308021210020202020202020202020202020202021a06776f726b65722210090909090909090909090909090909092803300438904e48025a0872656c656173656460020a4308031210030303030303030303030303030303031a06776f726b65722210090909090909090909090909090909092803300438904e48025a0872656c656173656460020a4308041210040404040404040404040404040404041a06776f726b65722210090909090909090909090909090909092803300438904e48025a0872656c65617365646002
11	0	2	4	\\x8000800011903168167b2261223a205b312c20225c7530303030225d207d
12	1094	16	4	\\x800080000d7abbe00231
13	1093	4035506741100675072	5	\\x8000800008974337045b315d04226122042262220d7b2256223a22332e3130227d
14	1094	16	7	\\x800080002e29972a9c207b2272756e223a2278787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878222c226d657461223a7b226d223a2276227d7d
15	1094	16	8	\\x80008000f2079b25127b22656e76223a7b2241223a2231227d7d
16	1094	16384	2	\\x80008000ffdb549eac044aa804080c120c0a017412038fa3041801200118062006280130013801400148015001580160016ade037b226f666665726564223a5b5b322c7b2274726565223a2262656232303266616431303934323333343762326161393962333332303132653836326465643366383364663564363233386163623161363061396164653365222c22656e7472696573223a342c226279746573223a357d5d5d2c226b657074223a7b2274726565223a2265646166316264336431633266666363343464663535383239633030326632363234323664653266666265613962653263646630303735656331326335323864222c22656e7472696573223a372c226279746573223a313039393531313632373737367d2c226c6f6f6b7570223a7b226b6579223a7b2277686f6c65223a2263363130653835323132643036393763623136316434626134333162613630336632373366656565376463623739323763396666356437346165366362666133222c227061727473223a5b31383434363734343037333730393535313631352c305d2c226c696e65616765223a2266303362663836663739643132316362666437373464656334613635393132653939663566313763333338353262626334356538313931363065363262353362227d2c2276657264696374223a7b226368616e676564223a5b2274312d686d61737739222c5b302c345d5d7d7d7d722109ffffffffffffffff11feffffffffffffff19fdffffffffffffff200328043005
17	1093	576460752303423488	1	\\x80008000ff59857a030102
18	0	2	2	\\x80008000864520018c0108051007180120022a4208021210020202020202020202020202020202021a06776f726b65722210090909090909090909090909090909092803300438904e4802520963616e63656c6c6564323b7b22636f6465223a22657869745f737461747573222c226d657373616765223a226e756c205c753030303020616e6420c3bc6ec3af636f6465227d3808
19	1093	576742227280134144	2	\\x80008000717e6f404b08032a4408011210010101010101010101010101010101011a06776f726b65722210090909090909090909090909090909092803300438904e48025a0973756363656564656460023809030801
20	1094	16	2	\\x800080005d8a73cf4d08032a4408011210010101010101010101010101010101011a06776f726b65722210090909090909090909090909090909092803300438904e48025a09737563636565646564600238094001
21	0	2	3	\\x8000800047b22cb980010a7d08011210010101010101010101010101010101011a06776f726b657238904e42117b22677075223a5b2230222c2231225d7d48025a066661696c656460016803723b7b22636f6465223a22657869745f737461747573222c226d657373616765223a226e756c205c753030303020616e6420c3bc6ec3af636f6465227d
22	1093	281474976710656	6	\\x80008000d55c784a09225c753030303022
23	1094	16	6	\\x800080008e116fe50231
\.
COPY leasehold.plan_packs (id, job, revision, page, mask, part, data) FROM stdin;
1	1	1	0	3	1	\\x80008000a14af610157b2274656e616e74223a2264656661756c74227d1d7b2272756e223a2274727565222c226e616d65223a2273746570227d
2	2	1	0	3	1	\\x800080001910bfa80f7b2274656e616e74223a2274227d1d7b2272756e223a2274727565222c226e616d65223a2273746570227d
3	3	1	0	255	1	\\x80008000b89c01f72f027b2272756e223a2274727565222c2274656e616e74223a2264656661756c74222c2272657472696573223a317d1b7b226b696e64223a226b222c226e616d65223a226c697374227d117b226e616d65223a226974656d73227d117b226e616d65223a226c61746572227d1f7b226e616d65223a22636861696e6564222c226966223a2274727565227d127b226e616d65223a226d6174726978227d127b226e616d65223a22636f6d6d6974227d1f7b226e616d65223a22636c65616e7570222c227175657565223a2271227d
4	3	1	0	3	4	\\x8000800000a56c8d045b315d0232
5	3	1	0	1	7	\\x800080009e43eb2d307b2272756e223a226669727374222c22776f726b646972223a222f77222c226d657461223a7b226d223a2276227d7d
6	3	1	0	1	8	\\x80008000198eee759d207b22656e76223a7b224c41524745223a2278787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878222c2250223a2276227d7d
7	3	1	0	1	9	\\x80008000f24c5fa08d207b226c61726765223a2278787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878227d
8	3	2	0	255	1	\\x80008000b89c01f72f027b2272756e223a2274727565222c2274656e616e74223a2264656661756c74222c2272657472696573223a317d1b7b226b696e64223a226b222c226e616d65223a226c697374227d117b226e616d65223a226974656d73227d117b226e616d65223a226c61746572227d1f7b226e616d65223a22636861696e6564222c226966223a2274727565227d127b226e616d65223a226d6174726978227d127b226e616d65223a22636f6d6d6974227d1f7b226e616d65223a22636c65616e7570222c227175657565223a2271227d
9	3	2	0	3	4	\\x8000800000a56c8d045b315d0232
10	3	2	0	1	7	\\x80008000fe9a8860317b2272756e223a227365636f6e64222c22776f726b646972223a222f77222c226d657461223a7b226d223a2276227d7d
11	3	2	0	1	8	\\x80008000198eee759d207b22656e76223a7b224c41524745223a2278787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878787878222c2250223a2276227d7d
\.
COPY leasehold.plans (seq, plan) FROM stdin;
\.
COPY leasehold.presence (at, url) FROM stdin;
2026-12-31 14:34:29.231274+00	http://127.0.0.1:1
\.
COPY leasehold.requests (id, tenant, digest, at, overtook, receipt) FROM stdin;
a	default	-2	5	0	\\x80008000049cd3447b227461736b73223a7b226669727374223a2274312d686d61737739222c22636f756e74223a322c226475706c696361746573223a5b5b312c2274392d686d61737739225d5d7d7d
b	default	-2	6	1	\\x80008000378d63d67b226a6f62223a7b226964223a226a312d686d61737739222c226475706c6963617465223a747275657d7d
c	default	-2	7	0	\\x800080007703b25e226261636b66696c6c22
\.
COPY leasehold.revived (id, page) FROM stdin;
1	1093
\.
COPY leasehold.saved (task, revision, number, name, head, value) FROM stdin;
70030	1	1	\\x666f72676f7474656e	\\x80008000b5afd08c0a0576616c75651001380140044804	\\x800080005da2568531
70030	2	2	\\x73746570	\\x800080009ca981010a04737465701003180f220174288fa30435896745233803400d480e524063363130653835323132643036393763623136316434626134333162613630336632373366656565376463623739323763396666356437346165366362666133	\\x80008000bb271c525b325d
70030	3	3	\\x76616c7565	\\x80008000d79fd0e00a0576616c75651003180f220174288fa30435896745233803400d480e524063363130653835323132643036393763623136316434626134333162613630336632373366656565376463623739323763396666356437346165366362666133	\\x800080007bf892935b325d
70030	4	4	\\x736c656570	\\x80008000890abf3d0a05736c6565701003180f220174288fa30435896745233803400d480e524063363130653835323132643036393763623136316434626134333162613630336632373366656565376463623739323763396666356437346165366362666133	\\x80008000f8eda9ba5b325d
70030	5	5	\\x726563656976696e67	\\x800080001578536f0a09726563656976696e671003180f220174288fa30435896745233803400d480e524063363130653835323132643036393763623136316434626134333162613630336632373366656565376463623739323763396666356437346165366362666133	\\x800080003832277b5b325d
70030	6	6	\\x6d657373616765	\\x800080001a7898ab0a076d6573736167651003180f220174288fa30435896745233803400d480e524063363130653835323132643036393763623136316434626134333162613630336632373366656565376463623739323763396666356437346165366362666133	\\x800080003954c5e25b325d
70030	7	7	\\x74696d656f7574	\\x800080005b8454580a0774696d656f75741003180f220174288fa30435896745233803400d480e524063363130653835323132643036393763623136316434626134333162613630336632373366656565376463623739323763396666356437346165366362666133	\\x80008000f98b4b235b325d
70030	8	8	\\x6368696c64	\\x800080004baddd1f0a056368696c641003180f220174288fa30435896745233803400d480e524063363130653835323132643036393763623136316434626134333162613630336632373366656565376463623739323763396666356437346165366362666133	\\x800080003f7fb3b05b325d
\.
COPY leasehold.schema_version (version) FROM stdin;
2
\.
COPY leasehold.seat (epoch, url) FROM stdin;
1	http://127.0.0.1:1
\.
COPY leasehold.tallies (scope, span, queue, nonzero, totals, pages) FROM stdin;
all	0		175	\\x800080006dd76691af01010101010101	\\x80008000aa1c4d1200af01010101010101
all	1		15	\\x80008000fe524af60f03010702	\\x800080000a974477c5080d010401010f02010301
job 0	0		175	\\x800080006dd76691af01010101010101	\\x80008000aa1c4d1200af01010101010101
job 0	1		15	\\x8000800025a193b30f02010301	\\x800080009aa143abc6080f02010301
job 1	1		9	\\x800080004ae38c9e090101	\\x800080000182ae43c508090101
job 3	1		4	\\x80008000e213d8220404	\\x800080008d91c50dc5080404
queues	0	default	166	\\x8000800065768594a60101010101	\\x80008000b8082bb800a60101010101
queues	0	q	9	\\x800080004ae38c9e090101	\\x8000800044e5894000090101
queues	1	default	15	\\x80008000fe524af60f03010702	\\x800080000a974477c5080d010401010f02010301
tenant default	0	default	166	\\x8000800065768594a60101010101	\\x80008000b8082bb800a60101010101
tenant default	1	default	15	\\x80008000fe524af60f03010702	\\x800080000a974477c5080d010401010f02010301
tenant t	0	q	9	\\x800080004ae38c9e090101	\\x8000800044e5894000090101
\.
COPY leasehold.terms (bucket, block, data) FROM stdin;
\.
COPY leasehold.tree_uses (owner, name, tenant, trees) FROM stdin;
140080	\\x66696c6573	t	\\x800080009f4e926bc610e85212d0697cb161d4ba431ba603f273feee7dcb7927c9ff5d74ae6cbfa3f03bf86f79d121cbfd774dec4a65912e99f5f17c33852bbc45e819160e62b53b
\.
SELECT pg_catalog.setval('leasehold.beats', 0, true);
SELECT pg_catalog.setval('leasehold.contexts_revision_seq', 2, true);
SELECT pg_catalog.setval('leasehold.entries_revision_seq', 4, true);
SELECT pg_catalog.setval('leasehold.journal_id_seq', 2, true);
SELECT pg_catalog.setval('leasehold.log_rows', 1, true);
SELECT pg_catalog.setval('leasehold.packs_id_seq', 23, true);
SELECT pg_catalog.setval('leasehold.plan_packs_id_seq', 11, true);
SELECT pg_catalog.setval('leasehold.revived_id_seq', 1, true);
SELECT pg_catalog.setval('leasehold.saved_revision_seq', 8, true);
ALTER TABLE ONLY leasehold.attempts
    ADD CONSTRAINT attempts_pkey PRIMARY KEY (task, number);
ALTER TABLE ONLY leasehold.cache
    ADD CONSTRAINT cache_pkey PRIMARY KEY (tenant, key);
ALTER TABLE ONLY leasehold.children
    ADD CONSTRAINT children_pkey PRIMARY KEY (parent, child);
ALTER TABLE ONLY leasehold.contexts
    ADD CONSTRAINT contexts_pkey PRIMARY KEY (task, revision);
ALTER TABLE ONLY leasehold.deleted
    ADD CONSTRAINT deleted_pkey PRIMARY KEY (page, mask);
ALTER TABLE ONLY leasehold.discarded
    ADD CONSTRAINT discarded_pkey PRIMARY KEY (task);
ALTER TABLE ONLY leasehold.dropped_logs
    ADD CONSTRAINT dropped_logs_pkey PRIMARY KEY (seq, salt, attempt);
ALTER TABLE ONLY leasehold.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (kind, name, revision);
ALTER TABLE ONLY leasehold.events
    ADD CONSTRAINT events_pkey PRIMARY KEY (task, number);
ALTER TABLE ONLY leasehold.expiries
    ADD CONSTRAINT expiries_pkey PRIMARY KEY (at, owner);
ALTER TABLE ONLY leasehold.feed
    ADD CONSTRAINT feed_pkey PRIMARY KEY (newest);
ALTER TABLE ONLY leasehold.folded
    ADD CONSTRAINT folded_pkey PRIMARY KEY (upto);
ALTER TABLE ONLY leasehold.indexed
    ADD CONSTRAINT indexed_pkey PRIMARY KEY (block);
ALTER TABLE ONLY leasehold.job_courses
    ADD CONSTRAINT job_courses_pkey PRIMARY KEY (job);
ALTER TABLE ONLY leasehold.journal
    ADD CONSTRAINT journal_pkey PRIMARY KEY (id);
ALTER TABLE ONLY leasehold.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (kind, tenant, key);
ALTER TABLE ONLY leasehold.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (seq, salt, attempt, start);
ALTER TABLE ONLY leasehold.messages
    ADD CONSTRAINT messages_pkey PRIMARY KEY (task, topic, number);
ALTER TABLE ONLY leasehold.outlines
    ADD CONSTRAINT outlines_pkey PRIMARY KEY (job);
ALTER TABLE ONLY leasehold.packs
    ADD CONSTRAINT packs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY leasehold.plan_packs
    ADD CONSTRAINT plan_packs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY leasehold.plans
    ADD CONSTRAINT plans_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY leasehold.requests
    ADD CONSTRAINT requests_pkey PRIMARY KEY (id, tenant);
ALTER TABLE ONLY leasehold.revived
    ADD CONSTRAINT revived_pkey PRIMARY KEY (id);
ALTER TABLE ONLY leasehold.saved
    ADD CONSTRAINT saved_pkey PRIMARY KEY (task, name, revision);
ALTER TABLE ONLY leasehold.tallies
    ADD CONSTRAINT tallies_pkey PRIMARY KEY (scope, span, queue);
ALTER TABLE ONLY leasehold.terms
    ADD CONSTRAINT terms_pkey PRIMARY KEY (bucket, block);
ALTER TABLE ONLY leasehold.tree_uses
    ADD CONSTRAINT tree_uses_pkey PRIMARY KEY (owner, name);
CREATE INDEX cache_by_use ON leasehold.cache USING btree (used_at);
CREATE INDEX jobs_by_finish ON leasehold.jobs USING btree (finished_at, seq) WHERE (finished_at >= 0);
CREATE UNIQUE INDEX jobs_by_seq ON leasehold.jobs USING btree (seq NULLS FIRST);
ALTER TABLE ONLY leasehold.jobs REPLICA IDENTITY USING INDEX jobs_by_seq;
CREATE INDEX jobs_by_state ON leasehold.jobs USING btree (state, seq);
CREATE INDEX jobs_by_tenant ON leasehold.jobs USING btree (tenant, state, seq);
CREATE INDEX logs_by_age ON leasehold.logs USING btree (written, seq, start);
CREATE INDEX messages_by_number ON leasehold.messages USING btree (task, number NULLS FIRST);
CREATE INDEX packs_by_page ON leasehold.packs USING btree (page);
CREATE UNIQUE INDEX plan_packs_by_page ON leasehold.plan_packs USING btree (job, revision, page, part, mask);
CREATE INDEX presence_by_age ON leasehold.presence USING btree (at);
CREATE INDEX requests_by_age ON leasehold.requests USING btree (at);
CREATE INDEX requests_that_overtook ON leasehold.requests USING btree (overtook) WHERE (overtook = 1);
CREATE INDEX saved_by_number ON leasehold.saved USING btree (task, number NULLS FIRST);
