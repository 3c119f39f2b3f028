-- What a watching feed follows, from which height. A prune keeps the keys that the host added.
CREATE TABLE {schema}.keys (
    destination bigint NOT NULL REFERENCES {schema}.destinations ON DELETE CASCADE,
    key         bytea NOT NULL,
    by_host     boolean NOT NULL,
    since       bigint NOT NULL,
    PRIMARY KEY (destination, key, by_host)
);

CREATE INDEX ON {schema}.keys (destination, since);

-- Heights from next up to, but not including, until: the cursor passed them without these keys.
CREATE TABLE {schema}.catchups (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    destination bigint NOT NULL REFERENCES {schema}.destinations ON DELETE CASCADE,
    keys        bytea[] NOT NULL,
    next        bigint NOT NULL,
    until       bigint NOT NULL
);

CREATE INDEX ON {schema}.catchups (destination);
