CREATE TABLE counter_history (
    ledger       bigint NOT NULL,
    operation_id bigint NOT NULL,
    event_index  integer NOT NULL,
    contract_id  text NOT NULL,
    count        bigint NOT NULL,
    PRIMARY KEY (ledger, operation_id, event_index)
);

CREATE TABLE counters (
    contract_id text PRIMARY KEY,
    count       bigint NOT NULL
);
