-- River, queue "gpu". Nothing waits in a queue that is paused.
SELECT count(*) FILTER (WHERE NOT running) AS waiting,
       count(*) FILTER (WHERE running) AS running,
       count(*) = 10000 AS capped
FROM (SELECT state = 'running' AS running
      FROM river_job
      WHERE queue = 'gpu'
        AND (state = 'running'
             OR state IN ('available', 'scheduled', 'retryable') AND scheduled_at <= now()
                AND NOT EXISTS (SELECT FROM river_queue WHERE name = 'gpu' AND paused_at IS NOT NULL))
      LIMIT 10000) jobs
