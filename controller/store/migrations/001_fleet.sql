-- What the leader remembers. These tables are private: the functions are the interface.

CREATE TABLE gpuscale.installation (
    only_row       boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    id             text NOT NULL DEFAULT right(gen_random_uuid()::text, 12),
    adopted        text[] NOT NULL DEFAULT '{}', -- other ids whose machines are ours too
    cluster        text,
    identity       text,
    epoch          bigint NOT NULL DEFAULT 0,
    leader         text,
    watching_since timestamptz,
    passed_at      timestamptz,
    report         json
);

-- Differs in a copy or a restored dump, and stays the same on a promoted standby.
CREATE VIEW gpuscale.this_database AS
    SELECT concat_ws('/', s.system_identifier, d.oid, 'gpuscale.installation'::regclass::oid) AS identity
    FROM pg_catalog.pg_control_system() s, pg_catalog.pg_database d
    WHERE d.datname = current_database();

INSERT INTO gpuscale.installation (identity) SELECT identity FROM gpuscale.this_database;

CREATE TABLE gpuscale.pools (
    name             text PRIMARY KEY,
    -- Copied from the configuration, for the functions.
    most_slots       bigint NOT NULL DEFAULT 0,
    listener_timeout interval,
    lost_after       interval,
    job_timeout      interval,
    -- Remembered by the planner.
    online           boolean NOT NULL DEFAULT false,
    boot_time        interval,
    learned          text,
    -- Set by an operator.
    paused_at        timestamptz,
    hold_machines    integer NOT NULL DEFAULT 0,
    hold_until       timestamptz
);

CREATE TABLE gpuscale.machines (
    name           text PRIMARY KEY,
    pool           text NOT NULL,
    target         text,
    provider       text NOT NULL,
    scope          text,
    place          text,
    machine_type   text,
    spot           boolean NOT NULL,
    slots          integer NOT NULL,
    price          double precision NOT NULL,
    borrowed       boolean NOT NULL,
    request        text,
    fingerprint    text,
    quota          text,
    quota_units    double precision NOT NULL,
    token          text,
    id             text,
    address        text,
    state          text NOT NULL CHECK (state IN ('requested', 'booting', 'ready', 'draining', 'releasing',
                                                  'parked', 'gone')),
    reason         text,
    trouble        text,
    twin_of        text,
    has_twin       boolean NOT NULL,
    preempted      boolean NOT NULL,
    presumed_busy  boolean NOT NULL,
    parking        boolean NOT NULL,
    resumed        boolean NOT NULL,
    sends          integer NOT NULL,
    tries          integer NOT NULL,
    created_at     timestamptz,
    requested_at   timestamptz,
    changed_at     timestamptz,
    acted_at       timestamptz,
    seen_at        timestamptz,
    running_at     timestamptz,
    missed_at      timestamptz,
    ready_at       timestamptz,
    freed_at       timestamptz,
    -- Set when a listener goes.
    worked_at      timestamptz,
    vacated_at     timestamptz,
    noticed_at     timestamptz, -- it had a spot notice
    -- Set by an operator.
    drain_asked_at timestamptz
);
CREATE INDEX machines_by_id ON gpuscale.machines (id);
CREATE INDEX machines_present ON gpuscale.machines (pool) WHERE state <> 'gone';
CREATE INDEX machines_gone ON gpuscale.machines (changed_at) WHERE state = 'gone';

-- Heartbeats change no indexed column, so they stay within the page.
CREATE TABLE gpuscale.listeners (
    id              uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    pool            text NOT NULL,
    name            text,
    given_machine   text,
    machine         text, -- NULL while given_machine matches no machine of ours
    slots           integer NOT NULL,
    busy            integer NOT NULL DEFAULT 0,
    registered_at   timestamptz NOT NULL DEFAULT clock_timestamp(),
    heard_at        timestamptz NOT NULL DEFAULT clock_timestamp(),
    busy_since      timestamptz,
    worked_at       timestamptz,
    spot_notice     boolean NOT NULL DEFAULT false,
    unhealthy       text,
    unhealthy_since timestamptz,
    succeeded_at    timestamptz,
    failed_jobs     bigint[] NOT NULL DEFAULT '{}', -- the last few since its last success
    failing_since   timestamptz
) WITH (fillfactor = 50);
CREATE INDEX listeners_by_pool ON gpuscale.listeners (pool);
CREATE INDEX listeners_by_machine ON gpuscale.listeners (machine);

CREATE TABLE gpuscale.rests (
    key       text PRIMARY KEY,
    cause     text NOT NULL,
    reason    text NOT NULL,
    strikes   integer NOT NULL,
    struck_at timestamptz NOT NULL,
    ends_at   timestamptz NOT NULL
);

CREATE TABLE gpuscale.known_quotas (
    key     text PRIMARY KEY,
    ceiling double precision NOT NULL
);

CREATE TABLE gpuscale.conditions (
    key     text PRIMARY KEY,
    name    text NOT NULL,
    pool    text,
    subject text NOT NULL,
    message text NOT NULL,
    since   timestamptz NOT NULL,
    told_at timestamptz
);

CREATE TABLE gpuscale.events (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at       timestamptz NOT NULL,
    name     text NOT NULL,
    phase    text NOT NULL CHECK (phase IN ('once', 'began', 'continues', 'ended')),
    severity text NOT NULL,
    pool     text,
    machine  text,
    message  text NOT NULL,
    advice   text
);
CREATE INDEX events_by_time ON gpuscale.events (at);

CREATE TABLE gpuscale.spend (
    day      date NOT NULL,
    pool     text NOT NULL,
    target   text NOT NULL,
    activity text NOT NULL CHECK (activity IN ('working', 'booting', 'idle')),
    seconds  double precision NOT NULL,
    cost     double precision NOT NULL,
    PRIMARY KEY (day, pool, target, activity)
);
