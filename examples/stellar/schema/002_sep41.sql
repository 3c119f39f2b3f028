-- For an approval, sender is the owner and recipient the spender.
CREATE TABLE sep41_history (
    ledger       bigint NOT NULL,
    operation_id bigint NOT NULL,
    event_index  integer NOT NULL,
    ledger_time  timestamptz NOT NULL,
    tx_hash      bytea NOT NULL,
    token        text NOT NULL,
    kind         text NOT NULL,
    sender       text,
    recipient    text,
    amount       numeric NOT NULL,
    to_muxed_id  text,
    live_until   bigint,
    PRIMARY KEY (ledger, operation_id, event_index)
);

-- The net of the indexed events. That is the real balance where protocol_contracts.complete is true.
CREATE TABLE sep41_balances (
    token   text NOT NULL,
    holder  text NOT NULL,
    balance numeric NOT NULL,
    ledger  bigint NOT NULL,
    PRIMARY KEY (token, holder)
);

-- amount is what was last approved. No event says how much of it has been spent.
CREATE TABLE sep41_allowances (
    token      text NOT NULL,
    owner      text NOT NULL,
    spender    text NOT NULL,
    amount     numeric NOT NULL,
    live_until bigint NOT NULL,
    ledger     bigint NOT NULL,
    PRIMARY KEY (token, owner, spender)
);
