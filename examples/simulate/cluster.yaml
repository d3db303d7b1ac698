# Three nodes, and a pod that already runs. `kubectl get nodes,pods -A -o yaml` gives the same.
apiVersion: v1
kind: Node
metadata:
  name: cpu-1
  labels: {kubernetes.io/hostname: cpu-1}
status:
  allocatable: {cpu: 16, memory: 64Gi, pods: 110}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  labels: {kubernetes.io/hostname: gpu-1}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Node
metadata:
  name: gpu-2
  labels: {kubernetes.io/hostname: gpu-2}
status:
  allocatable: {cpu: 64, memory: 512Gi, pods: 110, nvidia.com/gpu: 8}
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook
spec:
  nodeName: gpu-1
  restartPolicy: Never
  containers:
    - name: main
      image: notebook
      resources:
        limits: {cpu: 4, memory: 32Gi, nvidia.com/gpu: 3}
