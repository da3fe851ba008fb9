-- graphile-worker, task "gpu". Jobs that share a queue_name run one at a time, so together they want one slot.
SELECT count(*) FILTER (WHERE queue_name IS NULL) + count(DISTINCT queue_name) - count(*) FILTER (WHERE running)
           AS waiting,
       count(*) FILTER (WHERE running) AS running,
       count(*) = 10000 AS capped
FROM (SELECT locked_at IS NOT NULL AS running, queue_name
      FROM graphile_worker.jobs
      WHERE task_identifier = 'gpu'
        AND (locked_at IS NOT NULL OR attempts < max_attempts AND run_at <= now())
      LIMIT 10000) jobs
