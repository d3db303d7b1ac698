# Prometheus alert rules. docs/operating.md says what to do about each.
groups:
  - name: podyard
    rules:
      - alert: PodyardHasNoLeader
        expr: absent(podyard_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No podyard supervisor leads, so no pod is placed."}
      - alert: PodyardIsNotReady
        expr: podyard_ready == 0 or up{job="podyard"} == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A supervisor is down, or cannot serve requests."}
      - alert: PodyardGivesOutNoRoom
        expr: podyard_stalled_seconds > 60
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The leader is not paused, and yet can place no pod."}
      - alert: PodyardLoopIsBlocked
        expr: podyard_longest_step_seconds > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A supervisor keeps stalling for over a second, and may lose its Lease."}
      - alert: PodyardHoldsRoomForStuckPods
        expr: podyard_unresettable_pods > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Room is held for pods whose status cannot be written."}
      - alert: PodyardHasNoWorkers
        expr: podyard_workers == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "No worker takes tasks, so no pod is bound."}
      - alert: PodyardQueueIsStalled
        expr: podyard_queue_age_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Jobs have waited over a minute in a queue."}
      - alert: PodyardJobsAreFailing
        expr: increase(podyard_jobs_total{result="failed"}[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "A task has failed 15 times and was given up."}
      - alert: PodyardBindsAreRefused
        expr: increase(podyard_binds_total{result="refused"}[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The API server keeps refusing to bind some pods."}
      - alert: PodyardWorkersKeepDying
        expr: increase(podyard_worker_restarts_total[15m]) > 5
        labels: {severity: warning}
        annotations: {summary: "Workers are being replaced again and again."}
      - alert: PodyardIsPaused
        expr: max(podyard_paused) == 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "podyard has been paused for an hour."}
      - alert: PodyardSettingsAreRefused
        expr: podyard_settings_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The settings file is bad. The old settings stay, but a restart would fail."}
