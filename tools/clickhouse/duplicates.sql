-- Which numbers arrived more than once? Under one uid, a batch was sent again, and the copies will
-- merge. Under several, the store was restored or rewritten, and each is a record of its own.
SELECT
    any(`device.hostname`) AS host,
    `metadata.log_name` AS store,
    `metadata.sequence` AS seq,
    count() AS copies,
    uniqExact(`metadata.uid`) AS records,
    if(records = 1, 'sent again', 'restored') AS verdict
FROM portero_events
WHERE `unmapped.kind` != 'checkpoint'
GROUP BY store, seq
HAVING copies > 1
ORDER BY host, store, seq
