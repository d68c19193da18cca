-- The table for `portero export --format ocsf --to URL`. A column is named after the field that
-- fills it, and docs/clickhouse.md gives the URL.
CREATE TABLE IF NOT EXISTS portero_events
(
    `time` Int64,
    `severity_id` UInt8,
    `message` String,
    `device.hostname` String,
    `metadata.log_name` String,
    `metadata.sequence` UInt64,
    `metadata.uid` String,
    `unmapped.kind` String,
    `unmapped.ref` UInt64,
    `unmapped.run` String,
    `unmapped.agent` String,
    `unmapped.parent` String,
    `unmapped.requester` String,
    `unmapped.uid` Nullable(UInt32),
    `unmapped.profile` String,
    `unmapped.tool` String,
    `unmapped.arg` String,
    `unmapped.target` String,
    `unmapped.from` String,
    `unmapped.op` String,
    `unmapped.outcome` String,
    `unmapped.rule` String,
    `unmapped.approver` String,
    `unmapped.reason` String,
    `unmapped.via` String,
    `unmapped.exe` String,
    `unmapped.jail` String,
    `unmapped.count` UInt64,
    `unmapped.sha256` String,
    `unmapped.source` String,
    `unmapped.source_sha256` String,
    `unmapped.basis` String,
    `unmapped.origin` String,
    `unmapped.excerpt` String,
    `unmapped.turn` UInt64,
    `unmapped.tool_call` String,
    `unmapped.model` String,
    `unmapped.status` Int32,
    `unmapped.bytes` UInt64,
    `unmapped.sent_bytes` UInt64,
    `unmapped.sent_sha256` String,
    `unmapped.records_through` UInt64,
    `unmapped.leaf_hash` String,
    `unmapped.checkpoint` String,
    `unmapped.key` String,
    `raw_data` String,

    happened DateTime MATERIALIZED toDateTime(intDiv(`time`, 1000)),
    received DateTime MATERIALIZED now(),
    -- The seq of the attempt that an event is, or follows up. A restored store uses numbers again,
    -- but never a run's id, so queries pair the two.
    attempt UInt64 MATERIALIZED if(`unmapped.kind` = 'attempt', `metadata.sequence`, `unmapped.ref`)
)
-- Copies of one event merge in time. A restored store's other record under the same seq has another
-- uid, and stays.
ENGINE = ReplacingMergeTree(received)
PARTITION BY toYYYYMM(happened)
ORDER BY (`metadata.log_name`, `metadata.sequence`, `metadata.uid`)
