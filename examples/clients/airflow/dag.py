"""A DAG whose task runs in a pod that podyard places."""

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import DAG
from kubernetes.client import V1ResourceRequirements

with DAG("nightly", default_args={"owner": "user-2"}):
    KubernetesPodOperator(
        task_id="count",
        name="count",
        namespace="lab",
        image="busybox:1.37",
        cmds=["sh", "-c", "echo counted $(seq 100 | wc -l)"],
        container_resources=V1ResourceRequirements(requests={"cpu": "200m"}),
        schedulername="podyard",
        labels={"podyard/share": "pipelines"},
        annotations={"podyard/user": "{{ task.owner }}"},
        active_deadline_seconds=600,
        # By default Airflow fails a task whose pod has waited for 120 seconds.
        schedule_timeout_seconds=7 * 24 * 3600,
    )
