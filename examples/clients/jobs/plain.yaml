apiVersion: batch/v1
kind: Job
metadata:
  name: plain
  labels: {podyard/share: pipelines}
  # Unlike the Job's activeDeadlineSeconds, this limit is not used up by waiting.
  annotations: {podyard/time-limit: 10m}
spec:
  template:
    spec:
      schedulerName: podyard
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sh, -c, "echo $((6 * 7))"]
          resources: {requests: {cpu: 200m}}
