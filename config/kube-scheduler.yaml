# Makes kube-scheduler ask podyard about every pod: kube-scheduler --config=<this file>
# podyard needs `extender.enabled: true` and TLS. Read docs/extender.md first: while podyard is
# down, this kube-scheduler places nothing.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
clientConnection:
  kubeconfig: /etc/kubernetes/scheduler.conf
profiles:
  - schedulerName: default-scheduler
    plugins:
      score:
        # These two spread pods, which would undo podyard's packing.
        disabled:
          - name: NodeResourcesFit
          - name: NodeResourcesBalancedAllocation
extenders:
  - urlPrefix: https://localhost:9470/scheduler
    filterVerb: filter
    prioritizeVerb: prioritize
    bindVerb: bind
    preemptVerb: preempt  # without it, a pod that podyard blocks evicts others for nothing
    weight: 1  # below what a pod's author prefers, which has 2 or 3
    nodeCacheCapable: true  # send names, not whole nodes
    ignorable: false  # true would lift every filter of podyard's during an outage
    httpTimeout: 5s
    enableHTTPS: true
    tlsConfig:
      caFile: /etc/kubernetes/podyard/ca.crt  # without it, podyard's certificate is not checked
      certFile: /etc/kubernetes/podyard/client.crt
      keyFile: /etc/kubernetes/podyard/client.key
