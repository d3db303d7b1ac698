# The operator copies these labels and annotations to the runner, the scheduler and each worker.
apiVersion: kubernetes.dask.org/v1
kind: DaskJob
metadata:
  name: squares
  labels: {podyard/share: pipelines, podyard/gang: squares}
  annotations:
    podyard/time-limit: 1h
    podyard/min-members: "4"  # so that the runner does not spend its time waiting for workers
spec:
  job:
    spec:
      schedulerName: podyard
      restartPolicy: Never
      # When the runner ends, for whatever reason, the operator deletes the rest.
      activeDeadlineSeconds: 3600
      containers:
        - name: runner
          image: ghcr.io/dask/dask:2026.11.0
          args:
            - python
            - -c
            - |
              from distributed import Client
              with Client(timeout=300) as client:
                  client.wait_for_workers(2)
                  print("sum", client.submit(sum, client.map(pow, range(100), [2] * 100)).result())
          resources: {requests: {cpu: 100m}}
  cluster:
    spec:
      worker:
        replicas: 2
        spec:
          schedulerName: podyard
          containers:
            - name: worker
              image: ghcr.io/dask/dask:2026.11.0
              args: [dask, worker, --name, $(DASK_WORKER_NAME), --nthreads, "1"]
              resources: {requests: {cpu: 200m}}
      scheduler:
        spec:
          schedulerName: podyard
          containers:
            - name: scheduler
              image: ghcr.io/dask/dask:2026.11.0
              args: [dask, scheduler]
              resources: {requests: {cpu: 100m}}
        service:
          type: ClusterIP
          selector: {dask.org/cluster-name: squares, dask.org/component: scheduler}
          ports: [{name: tcp-comm, port: 8786}]
