-- procrastinate, queue "gpu". Jobs that share a lock run one at a time, so together they want one slot.
SELECT count(*) FILTER (WHERE lock IS NULL) + count(DISTINCT lock) - count(*) FILTER (WHERE running) AS waiting,
       count(*) FILTER (WHERE running) AS running,
       count(*) = 10000 AS capped
FROM (SELECT status = 'doing' AS running, lock
      FROM procrastinate_jobs
      WHERE queue_name = 'gpu'
        AND (status = 'doing' OR status = 'todo' AND (scheduled_at IS NULL OR scheduled_at <= now()))
      LIMIT 10000) jobs
