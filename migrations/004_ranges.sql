-- Ranges that an order-independent destination has committed above its cursor.
CREATE TABLE {schema}.ranges (
    destination bigint NOT NULL REFERENCES {schema}.destinations ON DELETE CASCADE,
    first       bigint NOT NULL,
    last        bigint NOT NULL,
    parent      bytea NOT NULL,
    tip_height  bigint NOT NULL,
    tip_hash    bytea NOT NULL,
    PRIMARY KEY (destination, first),
    -- The id is written as a range so that no extension is needed.
    EXCLUDE USING gist (int8range(destination, destination, '[]') WITH &&, int8range(first, last, '[]') WITH &&)
);
