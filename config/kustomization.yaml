# kubectl apply -k config/
# It needs the Secret and the image that docs/deploying.md describes. CRDs are applied separately,
# so that removing podyard deletes nobody's plans.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - daemon.yaml
  - redis.yaml
  # The roles that destroy nothing. The Helm chart installs those that are listed here, too.
  - rbac.yaml
  - rbac-access.yaml
  - rbac-backfill.yaml
  - rbac-gangs.yaml
  - rbac-logs.yaml
  - rbac-planners.yaml
  # The power to evict pods:
  # - rbac-preemption.yaml
configMapGenerator:
  # Not named podyard: kustomize would add its hash to the Lease's name in the role, too.
  - name: podyard-settings
    namespace: kube-system
    files: [podyard.yaml]
images:
  - name: podyard
    newName: registry.example.org/podyard
    newTag: 0.1.0
