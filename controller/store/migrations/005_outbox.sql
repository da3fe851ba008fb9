-- The events that a channel has yet to be told of.
CREATE TABLE gpuscale.outbox (
    event    bigint REFERENCES gpuscale.events ON DELETE CASCADE,
    channel  text,
    alert    uuid, -- the message that it is part of; set before the first attempt, for one message of a channel at a time
    failures integer NOT NULL DEFAULT 0,
    due_at   timestamptz NOT NULL,
    PRIMARY KEY (event, channel)
);
