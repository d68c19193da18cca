-- Who read this file, or tried to? One row for each attempt, with the hash of what it got.
-- Put in your own path; `%` stands for any text, as in '/home/%/.ssh/%'.
SELECT
    min(happened) AS at,
    any(`device.hostname`) AS host,
    max(`unmapped.requester`) AS user,
    `unmapped.run` AS run,
    attempt AS seq,
    max(`unmapped.target`) AS path,
    anyIf(`unmapped.outcome`, `unmapped.kind` = 'attempt' AND `unmapped.target` != '') AS outcome,
    max(`unmapped.exe`) AS program,
    max(`unmapped.sha256`) AS sha256
FROM portero_events
WHERE (`metadata.log_name`, `unmapped.run`, attempt) IN
(
    SELECT `metadata.log_name`, `unmapped.run`, attempt
    FROM portero_events
    WHERE `unmapped.kind` = 'attempt' AND `unmapped.tool` = 'fs.read'
        AND `unmapped.target` LIKE '/srv/crm/customers.csv'
)
GROUP BY `metadata.log_name`, run, seq
ORDER BY at, host, seq
