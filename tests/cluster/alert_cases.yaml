rule_files: [../../config/alerts.yaml]
tests:
  - name: all is well, through a failover
    interval: 1m
    input_series:
      - {series: 'podyard_leader{instance="a"}', values: 1x30 0x40}
      - {series: 'podyard_leader{instance="b"}', values: 0x31 1x39}
      - {series: podyard_ready, values: 1x30 0 1x39}
      - {series: podyard_stalled_seconds, values: 0x30 65 0x39}
      - {series: podyard_longest_step_seconds, values: 0.02x30 3 3 0.02x38}
      - {series: podyard_unresettable_pods, values: 0x30 1 0x39}
      - {series: podyard_workers, values: 2x30 0 2x39}
      - {series: 'podyard_queue_age_seconds{queue="bind"}', values: 0x30 70 0x39}
      - {series: 'podyard_jobs_total{result="failed"}', values: 0x70}
      - {series: 'podyard_binds_total{result="refused"}', values: 0x30 1x40}
      - {series: podyard_worker_restarts_total, values: 0x30 2x40}
      - {series: podyard_paused, values: 1x30 0x40}
    promql_expr_test:
      - {expr: 'max_over_time(ALERTS{alertstate="firing"}[70m])', eval_time: 70m, exp_samples: []}
  - name: all goes wrong
    interval: 1m
    input_series:
      - {series: podyard_leader, values: 0x70}
      - {series: podyard_ready, values: 0x70}
      - {series: podyard_stalled_seconds, values: 0+60x70}
      - {series: podyard_longest_step_seconds, values: 3x70}
      - {series: podyard_unresettable_pods, values: 1x70}
      - {series: podyard_workers, values: 0x70}
      - {series: 'podyard_queue_age_seconds{queue="bind"}', values: 0+60x70}
      - {series: 'podyard_jobs_total{result="failed"}', values: 0x65 1x5}
      - {series: 'podyard_binds_total{result="refused"}', values: 0+2x70}
      - {series: podyard_worker_restarts_total, values: 0+1x70}
      - {series: podyard_paused, values: 1x70}
      - {series: podyard_settings_refused, values: 1x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="PodyardHasNoLeader"}', value: 1}
          - {labels: '{alertname="PodyardIsNotReady"}', value: 1}
          - {labels: '{alertname="PodyardGivesOutNoRoom"}', value: 1}
          - {labels: '{alertname="PodyardLoopIsBlocked"}', value: 1}
          - {labels: '{alertname="PodyardHoldsRoomForStuckPods"}', value: 1}
          - {labels: '{alertname="PodyardHasNoWorkers"}', value: 1}
          - {labels: '{alertname="PodyardQueueIsStalled"}', value: 1}
          - {labels: '{alertname="PodyardJobsAreFailing"}', value: 1}
          - {labels: '{alertname="PodyardBindsAreRefused"}', value: 1}
          - {labels: '{alertname="PodyardWorkersKeepDying"}', value: 1}
          - {labels: '{alertname="PodyardIsPaused"}', value: 1}
          - {labels: '{alertname="PodyardSettingsAreRefused"}', value: 1}
