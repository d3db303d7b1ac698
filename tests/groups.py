"""Two research groups on one cluster. All that is the other's says `zz`."""

from tests.builders import node_manifest, pod_manifest

OURS, THEIRS, SECRET = "vision", "zz-lab", "zz"
RBAC = "rbac.authorization.k8s.io"
SHARES = {
    "science": {},
    "seeing": {"parent": "science", "namespaces": [OURS]},
    "zz-share": {"parent": "science", "namespaces": [THEIRS]},
}


def grant(kube, name, rules, subject, namespace=None):
    """Bind the rules, or a named ClusterRole, to `NAME` or `group NAME`. Return the binding."""
    if not isinstance(rules, str):
        role = {"apiVersion": f"{RBAC}/v1", "kind": "ClusterRole", "metadata": {"name": name}}
        kube.create(role | {"rules": rules})
    kind, _, who = subject.rpartition(" ")
    binding = {
        "apiVersion": f"{RBAC}/v1",
        "kind": "RoleBinding" if namespace else "ClusterRoleBinding",
        "metadata": {"name": name} | ({"namespace": namespace} if namespace else {}),
        "roleRef": {
            "apiGroup": RBAC,
            "kind": "ClusterRole",
            "name": rules if isinstance(rules, str) else name,
        },
        "subjects": [{"apiGroup": RBAC, "kind": kind.title() or "User", "name": who}],
    }
    kube.create(binding)
    return binding


def to_get(*resources):
    return [{"apiGroups": [""], "resources": list(resources), "verbs": ["get"]}]


def pod_of(namespace, name, cpu="1", **fields):
    user = "zz-user" if namespace == THEIRS else "ada"
    metadata = {"namespace": namespace, "annotations": {"podyard/user": user}}
    return pod_manifest(name, cpu, metadata=metadata, restartPolicy="Never", **fields)


def fill(kube):
    """The other group holds the node and is first in line, and vision/train waits behind it."""
    for name in (OURS, THEIRS):
        kube.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    kube.create(node_manifest("node", "4"))
    kube.create(pod_of(THEIRS, "zz-running", "3", nodeName="node", activeDeadlineSeconds=3600))
    kube.create(pod_of(OURS, "notebook", "1", nodeName="node"))
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 10}
    kube.create(urgent | {"metadata": {"name": "first"}, "preemptionPolicy": "Never"})
    first = {"priorityClassName": "first", "preemptionPolicy": "Never"}
    kube.create(pod_of(THEIRS, "zz-waiting", "3", **first))
    kube.create(pod_of(OURS, "train", "2"))
