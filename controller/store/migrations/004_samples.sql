-- Each pool's peaks in each minute of the last day, for the dashboard's charts.

CREATE TABLE gpuscale.samples (
    at       timestamptz NOT NULL,
    pool     text NOT NULL,
    demand   bigint, -- slots waiting or running; NULL if it was unknown throughout
    running  bigint,
    slots    bigint NOT NULL,
    machines bigint NOT NULL,
    PRIMARY KEY (at, pool)
);
