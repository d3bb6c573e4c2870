# Written by `logisched export --rules`. Run it again when a class's service level changes.
groups:
  - name: logisched-recording
    rules:
      - record: job_class:logisched_queue_wait_seconds:p95_1h
        expr: >-
          histogram_quantile(0.95,
          sum without (instance) (rate(logisched_queue_wait_seconds_bucket[1h])))
      - record: resource:logisched_utilization_ratio:avg1h
        expr: avg_over_time(logisched_utilization_ratio[1h])
      - record: resource:logisched_utilization_ratio:stdvar1h
        expr: stdvar_over_time(logisched_utilization_ratio[1h])

  - name: logisched-health
    rules:
      - alert: LogischedExporterDown
        expr: up{job="logisched"} == 0 or on () absent(logisched_exporter_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The exporter is not being scraped, so no other alert can fire.
      - alert: LogischedCannotReadSlurm
        expr: logisched_exporter_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The exporter has no fresh data from Slurm's {{ $labels.source }}."
      - alert: LogischedSeesOnlyOwnJobs
        expr: logisched_exporter_sees_all_jobs == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Slurm hides other users' jobs. Run the exporter as a Slurm operator.
      - alert: LogischedServiceShortOfReplicas
        expr: logisched_service_replicas_ready < logisched_service_replicas_wanted
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} has only {{ $value }} replicas ready."

  - name: logisched-service-level-dispatch
    rules:
      - alert: LogischedPendingPastPromise
        expr: logisched_oldest_pending_seconds{job_class="dispatch"} > 90
        labels: {severity: critical}
        annotations:
          summary: A dispatch job is still pending after the 90 s promised for its result.
      - alert: LogischedWaitsEatPromise
        expr: logisched_request_wait_p95_seconds{job_class="dispatch"} > 45
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: One dispatch job in twenty spends over half of its promise in the queue.
      - alert: LogischedServiceLevelMissed
        expr: logisched_service_level_ratio{job_class="dispatch"} < 0.95
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Only {{ $value | humanizePercentage }} of dispatch results came in time."
