-- The built-in queue, and the functions for its clients.

CREATE TABLE gpuscale.jobs (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    pool         text NOT NULL,
    key          text,
    payload      jsonb NOT NULL,
    slots        integer NOT NULL,
    priority     integer NOT NULL,
    max_attempts integer NOT NULL,
    state        text NOT NULL DEFAULT 'waiting',
    attempts     integer NOT NULL DEFAULT 0,
    attempt      uuid, -- kept after finish(), so that a repeat is recognised
    listener     uuid,
    machine      text,
    result       jsonb,
    error        text,
    submitted_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    run_at       timestamptz NOT NULL,
    requeued_at  timestamptz,
    started_at   timestamptz,
    renewed_at   timestamptz,
    finished_at  timestamptz
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE UNIQUE INDEX jobs_by_key ON gpuscale.jobs (pool, key) WHERE key IS NOT NULL;
CREATE INDEX jobs_in_order ON gpuscale.jobs (pool, priority DESC, run_at, id) WHERE state = 'waiting';
CREATE INDEX jobs_by_size ON gpuscale.jobs (pool, slots, run_at) WHERE state = 'waiting';
CREATE INDEX jobs_running ON gpuscale.jobs (listener) WHERE state = 'running';
CREATE INDEX jobs_by_attempt ON gpuscale.jobs (attempt) WHERE attempt IS NOT NULL;
CREATE INDEX jobs_finished ON gpuscale.jobs (pool, finished_at) WHERE finished_at IS NOT NULL;
CREATE INDEX jobs_to_prune ON gpuscale.jobs (finished_at) WHERE finished_at IS NOT NULL;

CREATE FUNCTION gpuscale.refuse(message text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = message;
END $$;

CREATE FUNCTION gpuscale.check_pool_and_slots(pool text, slots integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (pool ~ '^[a-z][a-z0-9_-]*$' AND length(pool) <= 40) IS NOT TRUE THEN
        PERFORM gpuscale.refuse('pool must be a lower-case letter, then up to 39 more, digits, - or _');
    ELSIF (slots BETWEEN 1 AND 1024) IS NOT TRUE THEN
        PERFORM gpuscale.refuse('slots must be from 1 to 1024');
    END IF;
END $$;

-- Until it has statistics, Postgres would sort a large backlog to find its first job. With sorts disabled, one that
-- cannot be avoided looks dear enough to compile, so JIT is off too.
CREATE FUNCTION gpuscale.submit(pool text, payload jsonb, slots integer DEFAULT 1, priority integer DEFAULT 0,
                                run_at timestamptz DEFAULT now(), max_attempts integer DEFAULT 3,
                                key text DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    due timestamptz := coalesce(submit.run_at, now());
    wakes boolean;
    job bigint;
BEGIN
    PERFORM gpuscale.check_pool_and_slots(submit.pool, submit.slots);
    IF (octet_length(submit.payload::text) <= 1048576) IS NOT TRUE THEN
        PERFORM gpuscale.refuse('payload must be JSON of at most 1 MiB');
    ELSIF (submit.max_attempts BETWEEN 1 AND 1000) IS NOT TRUE THEN
        PERFORM gpuscale.refuse('max_attempts must be from 1 to 1000');
    ELSIF octet_length(submit.key) > 1024 THEN
        PERFORM gpuscale.refuse('key must be at most 1024 bytes');
    ELSIF due NOT BETWEEN '2000-01-01Z' AND '9999-01-01Z' THEN
        PERFORM gpuscale.refuse('run_at must be between the years 2000 and 9999');
    END IF;

    -- Commits that notify go one at a time, so only the job that ends an empty spell does.
    wakes := due <= clock_timestamp() AND (
        SELECT true FROM gpuscale.jobs
        WHERE pool = submit.pool AND state = 'waiting' AND run_at <= statement_timestamp()
        ORDER BY priority DESC, run_at, id LIMIT 1) IS NULL;

    INSERT INTO gpuscale.jobs (pool, key, payload, slots, priority, max_attempts, run_at)
    VALUES (submit.pool, submit.key, submit.payload, submit.slots, coalesce(submit.priority, 0),
            submit.max_attempts, due)
    ON CONFLICT (pool, key) WHERE key IS NOT NULL DO NOTHING
    RETURNING id INTO job;

    IF job IS NULL THEN
        -- The lock is a write, so this commit waits for a synchronous standby, which may not have the job yet.
        SELECT id INTO STRICT job FROM gpuscale.jobs WHERE pool = submit.pool AND key = submit.key FOR KEY SHARE;
    ELSIF wakes THEN
        PERFORM pg_notify('gpuscale_jobs', submit.pool);
    END IF;
    RETURN job;
END $$;

-- Neither this nor eta() is STABLE, or it would not see a job that the same statement has submitted.
CREATE FUNCTION gpuscale.job(id bigint) RETURNS TABLE (state text, attempts integer, result jsonb, error text)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT j.state, j.attempts, j.result, j.error FROM gpuscale.jobs j WHERE j.id = $1
$$;

-- A running job's worker hears of it in its next heartbeat.
CREATE FUNCTION gpuscale.cancel(id bigint) RETURNS boolean
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    WITH cancelled AS (
        UPDATE gpuscale.jobs j SET state = 'cancelled', attempt = NULL, finished_at = clock_timestamp()
        WHERE j.id = $1 AND j.state IN ('waiting', 'running')
        RETURNING 1)
    SELECT EXISTS (SELECT FROM cancelled)
$$;

-- The earlier of two guesses: the listeners that are there work through what is ahead, or the pool grows first.
-- Until a pool has been seen at work, a run counts as one minute and a boot as five.
CREATE FUNCTION gpuscale.eta(id bigint) RETURNS interval
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    moment timestamptz := statement_timestamp();
    job gpuscale.jobs;
    pool gpuscale.pools;
    run interval;
    boot interval;
    ahead bigint;
    serving bigint;
BEGIN
    SELECT * INTO job FROM gpuscale.jobs j WHERE j.id = eta.id;
    IF NOT FOUND OR job.finished_at IS NOT NULL THEN
        RETURN CASE WHEN FOUND THEN interval '0' END;
    END IF;

    SELECT coalesce(avg(took), '1 minute') INTO run FROM (
        SELECT j.finished_at - j.started_at AS took FROM gpuscale.jobs j
        WHERE j.pool = job.pool AND j.finished_at IS NOT NULL AND j.state = 'done'
        ORDER BY j.finished_at DESC LIMIT 50) recent;
    IF job.state = 'running' THEN
        RETURN greatest(job.started_at + run - moment, run / 10, '1 second');
    END IF;

    SELECT * INTO pool FROM gpuscale.pools p WHERE p.name = job.pool;
    boot := coalesce(pool.boot_time, '5 minutes');
    SELECT greatest(boot - coalesce(moment - min(m.requested_at), '0'), boot / 10) INTO boot
    FROM gpuscale.machines m
    WHERE m.pool = job.pool AND m.state IN ('requested', 'booting') AND pool.boot_time IS NOT NULL;

    SELECT job.slots - 1
         + (SELECT coalesce(sum(j.slots), 0) FROM gpuscale.jobs j WHERE j.pool = job.pool AND j.state = 'running')
         + (SELECT coalesce(sum(j.slots), 0) FROM gpuscale.jobs j
            WHERE j.pool = job.pool AND j.state = 'waiting' AND j.run_at <= greatest(moment, job.run_at)
              AND (-j.priority::bigint, j.run_at, j.id) < (-job.priority::bigint, job.run_at, job.id))
    INTO ahead;
    SELECT sum(l.slots) INTO serving
    FROM gpuscale.listeners l LEFT JOIN gpuscale.machines m ON m.name = l.machine
    WHERE l.pool = job.pool AND l.slots >= job.slots AND l.unhealthy IS NULL
      AND l.heard_at > moment - coalesce(pool.listener_timeout, '1 minute')
      AND coalesce(m.state, 'ready') NOT IN ('draining', 'releasing', 'gone');

    RETURN greatest('1 second', run + greatest(
        job.run_at - moment,
        least(run * (ahead / serving), boot + run * (ahead / greatest(pool.most_slots, serving, job.slots)))));
END $$;
