CREATE TABLE {schema}.migrations (
    version integer PRIMARY KEY,
    -- The lowest version that a program must know to use this schema.
    needs   integer NOT NULL DEFAULT 1
);

CREATE TABLE {schema}.chains (
    name    text PRIMARY KEY,
    network text NOT NULL,
    -- The main task's position, which no backfill passes.
    next    bigint NOT NULL DEFAULT 0,
    head    bigint NOT NULL DEFAULT 0
);

CREATE TABLE {schema}.destinations (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    chain       text NOT NULL REFERENCES {schema}.chains,
    name        text NOT NULL,

    -- What the rows were made with. asked_start is a height, 'latest' or 'oldest'.
    version     bigint NOT NULL,
    filter      text NOT NULL,
    asked_start text NOT NULL,
    start       bigint NOT NULL,
    depends_on  text[] NOT NULL DEFAULT '{}',

    -- The cursor: the first height not indexed, and the last block below it.
    next        bigint NOT NULL,
    tip_height  bigint,
    tip_hash    bytea,
    -- The lowest height that a prune may undo.
    floor       bigint NOT NULL,
    -- revision rises with every move and is what the swap compares. generation rises when work
    -- planned earlier becomes void: at a prune, a rewind or a reset.
    revision    bigint NOT NULL DEFAULT 0,
    generation  bigint NOT NULL DEFAULT 0,

    task        text NOT NULL DEFAULT 'main' CHECK (task IN ('main', 'backfill')),
    status      text NOT NULL DEFAULT 'not_started'
                CHECK (status IN ('not_started', 'in_progress', 'success', 'failed', 'removed')),
    error       text NOT NULL DEFAULT '',
    handed_over boolean NOT NULL DEFAULT false,
    updated_at  timestamptz NOT NULL DEFAULT now(),
    UNIQUE (chain, name)
);

-- Every block from a destination's floor up, and the last one below it.
CREATE TABLE {schema}.checkpoints (
    destination bigint NOT NULL REFERENCES {schema}.destinations ON DELETE CASCADE,
    height      bigint NOT NULL,
    hash        bytea NOT NULL,
    PRIMARY KEY (destination, height)
);

-- Which replica runs a chain's main task. Correctness never rests on it.
CREATE TABLE {schema}.leases (
    name       text PRIMARY KEY,
    holder     text NOT NULL,
    expires_at timestamptz NOT NULL
);
