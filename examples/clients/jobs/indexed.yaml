# Four tasks, two at a time, like Slurm's --array=0-3%2.
apiVersion: batch/v1
kind: Job
metadata:
  name: indexed
  labels: {podyard/share: pipelines}
  annotations: {podyard/time-limit: 10m}  # for each task
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 2
  template:
    spec:
      schedulerName: podyard
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, "echo $((JOB_COMPLETION_INDEX * JOB_COMPLETION_INDEX))"]
          resources: {requests: {cpu: 200m}}
