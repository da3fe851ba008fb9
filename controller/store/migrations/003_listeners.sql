-- The functions for workers. Locks are taken in this order: machine, listener, job.

CREATE FUNCTION gpuscale.machine_called(given text) RETURNS text LANGUAGE sql STABLE STRICT AS $$
    SELECT m.name FROM gpuscale.machines m WHERE m.name = given OR m.id = given
    ORDER BY m.state = 'gone', m.name <> given LIMIT 1
$$;

-- Listeners as the planner sees them. A read-only role may call no function, so machine_called is spelled out.
CREATE VIEW gpuscale.listening AS
    SELECT l.id, l.pool, l.name, l.slots, greatest(l.busy, held.slots) AS busy, l.registered_at, l.heard_at,
           l.worked_at, l.busy_since, l.spot_notice, l.unhealthy, l.unhealthy_since,
           cardinality(l.failed_jobs) AS failures, l.failing_since, l.succeeded_at,
           coalesce(l.machine, (SELECT m.name FROM gpuscale.machines m
                                WHERE m.name = l.given_machine OR m.id = l.given_machine
                                ORDER BY m.state = 'gone', m.name <> l.given_machine LIMIT 1)) AS machine
    FROM gpuscale.listeners l
    LEFT JOIN (SELECT listener, sum(slots) AS slots FROM gpuscale.jobs WHERE state = 'running' GROUP BY listener) held
        ON held.listener = l.id;

-- Ends running attempts: each job waits again, or fails if that was its last. A spot reclaim uses none up.
CREATE FUNCTION gpuscale.fail_attempts(ids bigint[], why text, reported boolean) RETURNS void LANGUAGE sql AS $$
    UPDATE gpuscale.jobs j
    SET state = CASE WHEN ended.spent >= j.max_attempts THEN 'failed' ELSE 'waiting' END,
        finished_at = CASE WHEN ended.spent >= j.max_attempts THEN clock_timestamp() END,
        attempt = CASE WHEN reported THEN j.attempt END,
        attempts = ended.spent, error = why, requeued_at = clock_timestamp()
    FROM (SELECT r.id, r.attempts - ((l.spot_notice OR m.preempted) IS TRUE)::integer AS spent
          FROM gpuscale.jobs r
          LEFT JOIN gpuscale.listeners l ON l.id = r.listener
          LEFT JOIN gpuscale.machines m ON m.name = r.machine
          WHERE r.id = ANY (ids)) ended
    WHERE j.id = ended.id AND j.state = 'running'
$$;

CREATE FUNCTION gpuscale.forget_listeners(ids uuid[], why text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE gpuscale.machines m
    SET vacated_at = clock_timestamp(),
        noticed_at = CASE WHEN EXISTS (SELECT FROM gpuscale.listeners l WHERE l.machine = m.name AND l.spot_notice)
                          THEN clock_timestamp() ELSE m.noticed_at END,
        worked_at = greatest(m.worked_at, (SELECT max(l.worked_at) FROM gpuscale.listeners l WHERE l.machine = m.name))
    WHERE m.name IN (SELECT l.machine FROM gpuscale.listeners l WHERE l.id = ANY (ids));
    PERFORM FROM gpuscale.listeners WHERE id = ANY (ids) ORDER BY id FOR UPDATE;
    PERFORM gpuscale.fail_attempts(
        ARRAY(SELECT id FROM gpuscale.jobs WHERE listener = ANY (ids) AND state = 'running'), why, false);
    DELETE FROM gpuscale.listeners WHERE id = ANY (ids);
END $$;

CREATE FUNCTION gpuscale.register(pool text, machine text DEFAULT NULL, slots integer DEFAULT 1,
                                  name text DEFAULT NULL)
RETURNS uuid LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    host gpuscale.machines;
    listener uuid;
BEGIN
    PERFORM gpuscale.check_pool_and_slots(register.pool, register.slots);
    IF greatest(octet_length(register.machine), octet_length(register.name)) > 256 THEN
        PERFORM gpuscale.refuse('machine and name must be at most 256 bytes');
    END IF;

    SELECT * INTO host FROM gpuscale.machines WHERE name = gpuscale.machine_called(register.machine) FOR SHARE;
    IF host.pool <> register.pool THEN
        PERFORM gpuscale.refuse(format('machine %s belongs to pool %s, not %s', host.name, host.pool, register.pool));
    END IF;

    INSERT INTO gpuscale.listeners (pool, name, given_machine, machine, slots)
    VALUES (register.pool, register.name, register.machine, host.name, register.slots)
    RETURNING id INTO listener;
    PERFORM pg_notify('gpuscale_fleet', '');
    RETURN listener;
END $$;

-- What the pool's configuration asks of a listener. No row for one that has expired.
-- Heartbeats bring drains and cancellations, so they come every second unless the fleet can grow large.
CREATE FUNCTION gpuscale.settings(listener uuid) RETURNS TABLE (heartbeat_interval interval, job_timeout interval)
LANGUAGE sql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
    SELECT least(coalesce(p.listener_timeout, '6 seconds') / 6, '10 seconds',
                 greatest('1 second', (SELECT sum(most_slots) FROM gpuscale.pools) * interval '5 milliseconds')),
           p.job_timeout
    FROM gpuscale.listeners l LEFT JOIN gpuscale.pools p ON p.name = l.pool
    WHERE l.id = $1
$$;

CREATE FUNCTION gpuscale.heartbeat(listener uuid, busy integer DEFAULT 0, attempts uuid[] DEFAULT '{}',
                                   info jsonb DEFAULT '{}', OUT instruction text, OUT revoked uuid[])
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    moment timestamptz := clock_timestamp();
    noticed boolean := coalesce(info -> 'spot_notice' NOT IN ('false', 'null'), false);
    complaint text := left(nullif(info ->> 'unhealthy', 'false'), 512);
    me gpuscale.listeners;
    in_use integer;
BEGIN
    IF (heartbeat.busy >= 0 AND coalesce(cardinality(heartbeat.attempts), 0) <= 2048) IS NOT TRUE THEN
        PERFORM gpuscale.refuse('busy must not be negative, and attempts must name at most 2048');
    END IF;

    SELECT * INTO me FROM gpuscale.listeners WHERE id = heartbeat.listener FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        instruction := 'expired';
        revoked := coalesce(heartbeat.attempts, '{}');
        RETURN;
    END IF;

    -- `busy` is a peak. If finish() was called since the last heartbeat, the queue knows better what still runs.
    in_use := CASE WHEN me.worked_at > me.heard_at THEN 0 ELSE least(heartbeat.busy, me.slots) END;
    me.machine := coalesce(me.machine, gpuscale.machine_called(me.given_machine));
    UPDATE gpuscale.listeners
    SET heard_at = greatest(moment, worked_at), machine = me.machine, busy = in_use,
        busy_since = CASE WHEN in_use > busy THEN moment WHEN in_use > 0 THEN busy_since END,
        worked_at = CASE WHEN in_use > 0 THEN moment ELSE worked_at END,
        spot_notice = spot_notice OR noticed, unhealthy = complaint,
        unhealthy_since = CASE WHEN complaint IS NOT NULL THEN coalesce(unhealthy_since, moment) END
    WHERE id = me.id;
    IF noticed AND NOT me.spot_notice THEN
        PERFORM pg_notify('gpuscale_fleet', '');
    END IF;

    revoked := '{}';
    IF cardinality(heartbeat.attempts) > 0 THEN
        -- A client's transaction that has cancelled one job must not keep the others from being renewed.
        UPDATE gpuscale.jobs SET renewed_at = moment
        WHERE id = ANY (ARRAY(SELECT id FROM gpuscale.jobs
                              WHERE listener = me.id AND state = 'running' AND attempt = ANY (heartbeat.attempts)
                              FOR NO KEY UPDATE SKIP LOCKED));
        revoked := ARRAY(SELECT unnest(heartbeat.attempts)
                         EXCEPT SELECT attempt FROM gpuscale.jobs WHERE listener = me.id AND state = 'running');
    END IF;

    instruction := CASE WHEN me.spot_notice OR noticed OR EXISTS (
        SELECT FROM gpuscale.machines WHERE name = me.machine AND state IN ('draining', 'releasing', 'gone'))
        THEN 'drain' ELSE 'work' END;
END $$;

CREATE FUNCTION gpuscale.slots_held(listener uuid) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT coalesce(sum(j.slots), 0) FROM gpuscale.jobs j
            WHERE j.listener = slots_held.listener AND j.state = 'running');
END $$;

-- Whether listeners with a better claim have room for all that waits. Work goes to those that are not failing,
-- then to those that are partly busy, then to the one that was busy last, so that whole machines go idle.
CREATE FUNCTION gpuscale.others_come_first(me gpuscale.listeners, my_slots_held bigint, size integer)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    room bigint;
BEGIN
    SELECT sum((l.slots - held) / size) INTO room
    FROM gpuscale.listeners l LEFT JOIN gpuscale.machines m ON m.name = l.machine, gpuscale.slots_held(l.id) held
    WHERE l.pool = me.pool AND l.id <> me.id AND l.unhealthy IS NULL AND NOT l.spot_notice
      AND l.heard_at > statement_timestamp() - interval '15 seconds'
      AND coalesce(m.state, 'ready') NOT IN ('draining', 'releasing', 'gone')
      AND (l.failing_since IS NULL, held, coalesce(l.worked_at, '-infinity'))
        > (me.failing_since IS NULL, my_slots_held, coalesce(me.worked_at, '-infinity'));
    RETURN room > 0 AND room >= (
        SELECT count(*) FROM (SELECT FROM gpuscale.jobs j
                              WHERE j.pool = me.pool AND j.state = 'waiting' AND j.run_at <= statement_timestamp()
                              ORDER BY j.priority DESC, j.run_at, j.id LIMIT coalesce(room, 0) + 1) waiting);
END $$;

-- Sorts and JIT are off as in submit().
CREATE FUNCTION gpuscale.claim(listener uuid) RETURNS TABLE (job bigint, attempt uuid, payload jsonb, slots integer)
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_sort = off SET jit = off AS $$
#variable_conflict use_column
DECLARE
    moment timestamptz := clock_timestamp();
    me gpuscale.listeners;
    host text;
    held bigint;
    head record;
BEGIN
    -- A listener waits for the first job that it could hold, so that small ones do not starve a large one.
    -- It waits for a large one without a lock, which would make the other listeners skip that job.
    SELECT * INTO me FROM gpuscale.listeners l
    WHERE id = claim.listener AND NOT spot_notice AND unhealthy IS NULL
      AND (SELECT j.slots = 1 OR j.slots <= l.slots - gpuscale.slots_held(l.id) FROM gpuscale.jobs j
           WHERE j.pool = l.pool AND j.state = 'waiting' AND j.run_at <= moment AND j.slots <= l.slots
           ORDER BY j.priority DESC, j.run_at, j.id LIMIT 1);
    IF NOT FOUND THEN
        RETURN;
    END IF;

    host := coalesce(me.machine, gpuscale.machine_called(me.given_machine));
    IF host IS NOT NULL THEN
        PERFORM FROM gpuscale.machines
        WHERE name = host AND state NOT IN ('draining', 'releasing', 'gone') AND NOT has_twin FOR SHARE;
        IF NOT FOUND THEN
            RETURN;
        END IF;
    END IF;
    PERFORM FROM gpuscale.listeners WHERE id = me.id FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    SELECT id, slots, greatest(run_at, requeued_at) AS offered_at INTO head FROM gpuscale.jobs
    WHERE pool = me.pool AND state = 'waiting' AND run_at <= moment AND slots <= me.slots
    ORDER BY priority DESC, run_at, id LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    held := gpuscale.slots_held(me.id);
    IF held + head.slots > me.slots THEN
        RETURN;
    ELSIF head.offered_at > moment - interval '500 milliseconds' THEN
        IF gpuscale.others_come_first(me, held, head.slots) THEN
            RETURN;
        END IF;
    END IF;

    RETURN QUERY
    UPDATE gpuscale.jobs
    SET state = 'running', attempts = attempts + 1, attempt = gen_random_uuid(), listener = me.id, machine = host,
        started_at = moment, renewed_at = moment
    WHERE id = head.id
    RETURNING id, attempt, payload, slots;
END $$;

CREATE FUNCTION gpuscale.finish(attempt uuid, ok boolean, result jsonb DEFAULT NULL, error text DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_column
DECLARE
    moment timestamptz := clock_timestamp();
    job record;
BEGIN
    IF ok IS NULL OR octet_length(finish.result::text) > 1048576 THEN
        PERFORM gpuscale.refuse('ok must be true or false, and result at most 1 MiB');
    END IF;

    SELECT id, state, listener INTO job FROM gpuscale.jobs WHERE attempt = finish.attempt;
    IF job.state IS DISTINCT FROM 'running' THEN
        RETURN FOUND;
    END IF;

    UPDATE gpuscale.listeners
    SET worked_at = moment, busy = 0, busy_since = NULL,
        succeeded_at = CASE WHEN ok THEN moment ELSE succeeded_at END,
        failing_since = CASE WHEN NOT ok THEN coalesce(failing_since, moment) END,
        failed_jobs = CASE WHEN ok THEN '{}' ELSE (job.id || array_remove(failed_jobs, job.id))[1:10] END
    WHERE id = job.listener;

    IF ok THEN
        UPDATE gpuscale.jobs SET state = 'done', result = finish.result, error = NULL, finished_at = moment
        WHERE id = job.id AND attempt = finish.attempt AND state = 'running';
    ELSE
        UPDATE gpuscale.jobs SET result = finish.result
        WHERE id = job.id AND attempt = finish.attempt AND state = 'running';
        IF FOUND THEN
            PERFORM gpuscale.fail_attempts(ARRAY[job.id], left(finish.error, 4096), true);
        END IF;
    END IF;
    RETURN FOUND OR EXISTS (SELECT FROM gpuscale.jobs WHERE attempt = finish.attempt);
END $$;

CREATE FUNCTION gpuscale.leave(listener uuid) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM gpuscale.forget_listeners(ARRAY[listener], 'its worker left before it finished');
    PERFORM pg_notify('gpuscale_fleet', '');
END $$;
