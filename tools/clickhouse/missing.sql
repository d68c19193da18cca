-- Is anything missing? For each store, the numbers up to its highest under which no record arrived.
-- Records that were pruned before they were sent count too, and lie at or below `pruned_through`.
SELECT
    argMax(`device.hostname`, received) AS host,
    `metadata.log_name` AS store,
    max(`metadata.sequence`) AS records,
    records - uniqExactIf(`metadata.sequence`, `unmapped.kind` != 'checkpoint') AS missing,
    max(`unmapped.records_through`) AS pruned_through
FROM portero_events
GROUP BY store
ORDER BY host, store
