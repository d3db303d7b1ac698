# Two members that start together or not at all. The Service gives each a name, such as gang-0.gang.
apiVersion: v1
kind: Service
metadata: {name: gang}
spec:
  clusterIP: None
  selector: {job-name: gang}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: gang
  labels: {podyard/share: pipelines}
  annotations: {podyard/gang: "true", podyard/time-limit: 10m}
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      schedulerName: podyard
      subdomain: gang
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command:
            - sh
            - -ec
            - |
              me=$JOB_COMPLETION_INDEX other=$((1 - JOB_COMPLETION_INDEX))
              nc -l -p 700$me -e echo "hello from $me" &
              until heard=$(nc gang-$other.gang 700$other 2>/dev/null); do sleep 1; done
              echo "$me heard: $heard"
              wait
          resources: {requests: {cpu: 200m}}
