CREATE TABLE {schema}.timers (
    chain       text NOT NULL,
    destination text NOT NULL,
    key         bytea NOT NULL,
    -- due is a height or, if by_time, microseconds since 1970.
    by_time     boolean NOT NULL,
    due         bigint NOT NULL,
    -- The key leads, so that no plan takes this index for the search by due point.
    PRIMARY KEY (key, chain, destination)
);

CREATE INDEX ON {schema}.timers (chain, destination, by_time, due);
