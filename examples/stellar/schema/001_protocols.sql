CREATE TABLE protocols (
    id                    text PRIMARY KEY,
    classification_status text NOT NULL DEFAULT 'not_started'
        CHECK (classification_status IN ('not_started', 'in_progress', 'success', 'failed'))
);

-- The backfills that an operator has begun. Their cursors and statuses are the library's.
CREATE TABLE protocol_migrations (
    protocol_id text NOT NULL REFERENCES protocols,
    kind        text NOT NULL CHECK (kind IN ('history', 'current-state')),
    live_cursor text NOT NULL,
    start       bigint NOT NULL,
    live_start  bigint NOT NULL,
    PRIMARY KEY (protocol_id, kind)
);

CREATE VIEW protocol_statuses AS
SELECT p.id AS protocol_id, p.classification_status, k.kind,
       coalesce(d.status, 'not_started') AS status, d.start, d.next AS next_ledger, d.error
FROM protocols p
CROSS JOIN (VALUES ('history'), ('current-state')) k (kind)
LEFT JOIN {chainsink}.destinations d ON d.chain = 'stellar' AND d.name = p.id || '-' || k.kind;

-- The rest is the catalog. A row of it is true whoever wrote it and whenever, and never changes.
CREATE TABLE code (
    wasm_hash bytea PRIMARY KEY
);

-- Code that has no row for a protocol has not been examined for it.
CREATE TABLE code_protocols (
    wasm_hash   bytea NOT NULL,
    protocol_id text NOT NULL,
    matches     boolean NOT NULL,
    PRIMARY KEY (wasm_hash, protocol_id)
);

-- What a contract ran from the operation id "since" on. wasm_hash is null if it had no WASM of its own.
CREATE TABLE contracts (
    contract_id text NOT NULL,
    since       bigint NOT NULL,
    ledger      bigint GENERATED ALWAYS AS (since >> 32) STORED,
    wasm_hash   bytea,
    created     boolean NOT NULL,
    PRIMARY KEY (contract_id, since)
);

-- The contracts that follow a protocol now. A contract's current state is complete only if the
-- backfill saw it being created, and it has followed the protocol ever since.
CREATE VIEW protocol_contracts AS
SELECT p.protocol_id, latest.contract_id, latest.wasm_hash, life.complete
FROM (SELECT DISTINCT ON (contract_id) * FROM contracts ORDER BY contract_id, since DESC) latest
JOIN code_protocols p ON p.wasm_hash = latest.wasm_hash AND p.matches
LEFT JOIN protocol_migrations m ON m.protocol_id = p.protocol_id AND m.kind = 'current-state',
LATERAL (
    SELECT (bool_or(c.created AND c.ledger >= m.start) AND bool_and(v.matches IS TRUE)) IS TRUE AS complete
    FROM contracts c
    LEFT JOIN code_protocols v ON v.wasm_hash = c.wasm_hash AND v.protocol_id = p.protocol_id
    WHERE c.contract_id = latest.contract_id
) life;
