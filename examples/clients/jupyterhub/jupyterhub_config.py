"""Has JupyterHub start each person's server in a pod that podyard places."""

c = get_config()  # noqa: F821

c.JupyterHub.spawner_class = "kubespawner.KubeSpawner"
c.KubeSpawner.namespace = "lab"
c.KubeSpawner.image = "quay.io/jupyterhub/singleuser:6.1"
c.KubeSpawner.cpu_guarantee = 0.2

c.KubeSpawner.scheduler_name = "podyard"
c.KubeSpawner.extra_labels = {"podyard/share": "notebooks"}
c.KubeSpawner.extra_annotations = {"podyard/user": "{unescaped_username}"}
c.KubeSpawner.extra_pod_config = {"activeDeadlineSeconds": 8 * 3600}
# By default the hub gives up on a server that has waited for a minute.
c.KubeSpawner.start_timeout = 3600
