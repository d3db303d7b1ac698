# Two pods that start together, each with two GPUs of 80Gi on one NUMA node.
# It runs on the nodes dra-1 and dra-2 of `podyard sandbox`.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: two-large-gpus
spec:
  spec:
    devices:
      requests:
        - name: gpus
          exactly:
            deviceClassName: gpu.example.com
            count: 2
            selectors:
              - cel:
                  expression: device.capacity["gpu.example.com"].memory.compareTo(quantity("80Gi")) >= 0
      constraints:
        - matchAttribute: gpu.example.com/numa
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  annotations:
    podyard/gang: "true"
spec:
  parallelism: 2
  completions: 2
  template:
    spec:
      schedulerName: podyard
      restartPolicy: Never
      activeDeadlineSeconds: 600
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      resourceClaims:
        - {name: gpus, resourceClaimTemplateName: two-large-gpus}
      containers:
        - name: main
          image: busybox
          command: [sleep, "30"]
          resources:
            requests: {cpu: "4", memory: 16Gi}
            claims: [{name: gpus}]
