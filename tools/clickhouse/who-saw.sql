-- Who saw this document, under any name? One row for each attempt that read it, sent it as it is,
-- or was led to by it. Put in what sha256sum prints.
SELECT
    min(happened) AS at,
    any(`device.hostname`) AS host,
    max(`unmapped.requester`) AS user,
    `unmapped.run` AS run,
    attempt AS seq,
    multiIf(max(`unmapped.sha256` = wanted), 'read', max(`unmapped.sent_sha256` = wanted), 'sent',
        'led to') AS how,
    max(`unmapped.tool`) AS tool,
    max(`unmapped.target`) AS target,
    anyIf(`unmapped.outcome`, `unmapped.kind` = 'attempt') AS outcome,
    max(`unmapped.basis`) AS basis
FROM portero_events
ALL INNER JOIN
(
    SELECT DISTINCT `metadata.log_name`, `unmapped.run`, attempt,
        '0000000000000000000000000000000000000000000000000000000000000000' AS wanted
    FROM portero_events
    WHERE `unmapped.sha256` = wanted OR `unmapped.sent_sha256` = wanted
        OR `unmapped.source_sha256` = wanted
) USING (`metadata.log_name`, `unmapped.run`, attempt)
-- Without an attempt it was the run's standard input, and the run's other events say nothing of it.
WHERE attempt != 0 OR `unmapped.sha256` = wanted
GROUP BY `metadata.log_name`, run, seq
ORDER BY at, host, seq
