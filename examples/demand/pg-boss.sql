-- pg-boss, queue "gpu". Drop "AND NOT blocked" for a version without that column, such as 10.
SELECT count(*) FILTER (WHERE NOT running) AS waiting,
       count(*) FILTER (WHERE running) AS running,
       count(*) = 10000 AS capped
FROM (SELECT state = 'active' AS running
      FROM pgboss.job
      WHERE name = 'gpu'
        AND (state = 'active' OR state IN ('created', 'retry') AND start_after <= now() AND NOT blocked)
      LIMIT 10000) jobs
