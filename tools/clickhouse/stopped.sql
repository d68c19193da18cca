-- Which hosts' checkpoints stopped? A following feed repeats its checkpoint every 300 seconds, so
-- a store that is silent for longer has lost its host, its feed or its network, or was restored.
SELECT
    argMax(`device.hostname`, received) AS host,
    `metadata.log_name` AS store,
    maxIf(received, `unmapped.kind` = 'checkpoint') AS last_heard,
    argMaxIf(`metadata.sequence`, (received, `metadata.sequence`), `unmapped.kind` = 'checkpoint')
        AS records
FROM portero_events
GROUP BY store
HAVING last_heard < now() - INTERVAL 900 SECOND
ORDER BY last_heard, host
