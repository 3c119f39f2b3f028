-- Values that never change, each with the block that it was read at. No prune touches them.
CREATE TABLE {schema}.facts (
    chain   text NOT NULL,
    key     bytea NOT NULL,
    value   bytea NOT NULL,
    height  bigint NOT NULL,
    hash    bytea NOT NULL,
    settled boolean NOT NULL,
    PRIMARY KEY (chain, key)
);
