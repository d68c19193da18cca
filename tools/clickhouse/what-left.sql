-- What left? One row for each permitted request, mail, tunnel, open port or MCP call of the last 7
-- days. A row without a hash had no body to measure, but a URL or a tunnel can carry data too.
SELECT
    min(happened) AS at,
    any(`device.hostname`) AS host,
    max(`unmapped.requester`) AS user,
    `unmapped.run` AS run,
    attempt AS seq,
    max(`unmapped.tool`) AS tool,
    max(`unmapped.target`) AS target,
    max(`unmapped.approver`) AS approver,
    max(`unmapped.sent_bytes`) AS sent_bytes,
    max(`unmapped.sent_sha256`) AS sent_sha256,
    max(`unmapped.source`) AS source,
    max(`unmapped.origin`) AS origin,
    max(`unmapped.tool_call`) AS tool_call
FROM portero_events
WHERE (`metadata.log_name`, `unmapped.run`, attempt) IN
(
    SELECT `metadata.log_name`, `unmapped.run`, attempt
    FROM portero_events
    WHERE `unmapped.kind` = 'attempt' AND `unmapped.outcome` IN ('allowed', 'approved')
        AND match(`unmapped.tool`, '^(web|net|mail|mcp)[.]')
        AND happened > now() - INTERVAL 7 DAY
)
GROUP BY `metadata.log_name`, run, seq
ORDER BY at, host, seq
