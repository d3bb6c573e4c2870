# promtool test rules rules.test.yml
rule_files: [rules.yml]
tests:
  - name: a healthy cluster is quiet
    input_series:
      - {series: 'logisched_exporter_up{source="queue"}', values: 1x20}
      - {series: logisched_exporter_sees_all_jobs, values: 1x20}
      - {series: 'logisched_oldest_pending_seconds{job_class="dispatch"}', values: 90x20}
      - {series: 'logisched_oldest_pending_seconds{job_class="training"}', values: 9000x20}
      - {series: 'logisched_request_wait_p95_seconds{job_class="dispatch"}', values: 45x20}
      - {series: 'logisched_service_level_ratio{job_class="dispatch"}', values: 0.95x20}
      - {series: 'logisched_service_replicas_ready{service="eta"}', values: 2x20}
      - {series: 'logisched_service_replicas_wanted{service="eta"}', values: 2x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 20m, exp_samples: []}

  - name: a broken promise
    input_series:
      - {series: 'logisched_oldest_pending_seconds{job_class="dispatch"}', values: 0+60x20}
      - {series: 'logisched_request_wait_p95_seconds{job_class="dispatch"}', values: 46x20}
      - {series: 'logisched_service_level_ratio{job_class="dispatch"}', values: 0.9x20}
    alert_rule_test:
      - {alertname: LogischedPendingPastPromise, eval_time: 1m, exp_alerts: []}
      - alertname: LogischedPendingPastPromise
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job_class: dispatch}
            exp_annotations:
              summary: A dispatch job is still pending after the 90 s promised for its result.
      - alertname: LogischedWaitsEatPromise
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, job_class: dispatch}
            exp_annotations:
              summary: One dispatch job in twenty spends over half of its promise in the queue.
      - alertname: LogischedServiceLevelMissed
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job_class: dispatch}
            exp_annotations: {summary: Only 90% of dispatch results came in time.}
      - alertname: LogischedExporterDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: The exporter is not being scraped, so no other alert can fire.

  - name: a half-blind exporter and a weak service
    input_series:
      - {series: 'logisched_exporter_up{source="accounting"}', values: 0x10}
      - {series: logisched_exporter_sees_all_jobs, values: 0x10}
      - {series: 'logisched_service_replicas_ready{service="eta"}', values: 1x10}
      - {series: 'logisched_service_replicas_wanted{service="eta"}', values: 2x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="LogischedCannotReadSlurm"}', value: 1}
          - {labels: '{alertname="LogischedSeesOnlyOwnJobs"}', value: 1}
          - {labels: '{alertname="LogischedServiceShortOfReplicas"}', value: 1}

  - name: one of two clusters' exporters is down
    input_series:
      - {series: 'up{job="logisched",instance="east"}', values: 1x10}
      - {series: 'logisched_exporter_up{job="logisched",instance="east"}', values: 1x10}
      - {series: 'up{job="logisched",instance="west"}', values: 0x10}
      - {series: 'up{job="logisched-controller"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="LogischedExporterDown",instance="west"}', value: 1}

  - name: recording
    input_series:
      - {series: 'logisched_utilization_ratio{resource="gpu"}', values: 0 1 0 1}
      - {series: 'logisched_queue_wait_seconds_bucket{job_class="eta",le="10.0"}', values: 0 0 0 0}
      - {series: 'logisched_queue_wait_seconds_bucket{job_class="eta",le="30.0"}', values: 0+20x3}
      - {series: 'logisched_queue_wait_seconds_bucket{job_class="eta",le="+Inf"}', values: 0+20x3}
    promql_expr_test:
      - expr: sum(resource:logisched_utilization_ratio:avg1h)
        eval_time: 3m
        exp_samples: [{labels: "{}", value: 0.5}]
      - expr: sum(resource:logisched_utilization_ratio:stdvar1h)
        eval_time: 3m
        exp_samples: [{labels: "{}", value: 0.25}]
      - expr: round(sum(job_class:logisched_queue_wait_seconds:p95_1h))
        eval_time: 3m
        exp_samples: [{labels: "{}", value: 29}]
