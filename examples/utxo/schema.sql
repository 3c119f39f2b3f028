-- Hashes are in the byte order that explorers show, and amounts in the chain's smallest unit.

CREATE TABLE IF NOT EXISTS utxo_blocks (
    height       bigint PRIMARY KEY,
    time         timestamptz NOT NULL,
    size         integer NOT NULL,
    transactions integer NOT NULL,
    hash         bytea NOT NULL,
    parent       bytea NOT NULL
);

-- txid is no key, because two of Bitcoin's coinbases repeat earlier ones.
CREATE TABLE IF NOT EXISTS utxo_transactions (
    height   bigint NOT NULL,
    position integer NOT NULL, -- 0 is the coinbase
    size     integer NOT NULL,
    txid     bytea NOT NULL,
    value    numeric NOT NULL, -- of its outputs
    fee      numeric,          -- NULL for a coinbase, and if an input is unresolved
    PRIMARY KEY (height, position)
);

CREATE TABLE IF NOT EXISTS utxo_outputs (
    height  bigint NOT NULL,
    vout    integer NOT NULL,
    txid    bytea NOT NULL,
    value   numeric NOT NULL,
    address text COLLATE "C",
    script  bytea NOT NULL
);

CREATE TABLE IF NOT EXISTS utxo_inputs (
    height      bigint NOT NULL,
    vin         integer NOT NULL,
    txid        bytea NOT NULL,
    -- 'coinbase', 'resolved', or 'unresolved' if the output lies before the first indexed block.
    status      text NOT NULL,
    prev_txid   bytea,
    prev_vout   bigint,
    -- These three are the output's, and are set only if it is resolved.
    prev_height bigint,
    value       numeric,
    address     text COLLATE "C"
);

-- What each transaction takes from and gives to each address.
CREATE TABLE IF NOT EXISTS utxo_entries (
    height  bigint NOT NULL,
    txid    bytea NOT NULL,
    address text COLLATE "C" NOT NULL,
    debit   numeric NOT NULL,
    credit  numeric NOT NULL
);

CREATE TABLE IF NOT EXISTS utxo_unspent (
    txid    bytea NOT NULL,
    vout    integer NOT NULL,
    value   numeric NOT NULL,
    address text COLLATE "C",
    height  bigint NOT NULL,
    PRIMARY KEY (txid, vout)
);

-- An address whose balance is zero has no row. The free space keeps most updates out of the index.
CREATE TABLE IF NOT EXISTS utxo_balances (
    address text COLLATE "C" PRIMARY KEY,
    balance numeric NOT NULL
) WITH (fillfactor = 80);

-- These statements would wait for a running copy's locks even with nothing to do.
DO $$ BEGIN
    IF to_regclass(format('%I.utxo_output_spends', current_schema())) IS NULL THEN
        -- A prune finds its rows by height.
        CREATE INDEX IF NOT EXISTS utxo_outputs_height ON utxo_outputs (height);
        CREATE INDEX IF NOT EXISTS utxo_inputs_height ON utxo_inputs (height);
        CREATE INDEX IF NOT EXISTS utxo_entries_height ON utxo_entries (height);

        CREATE VIEW utxo_output_spends AS
        SELECT o.*, i.height AS spent_height, i.txid AS spent_txid, i.vin AS spent_vin
        FROM utxo_outputs o
        LEFT JOIN utxo_inputs i ON (i.prev_txid, i.prev_vout, i.prev_height) = (o.txid, o.vout, o.height);
    END IF;
END $$;
