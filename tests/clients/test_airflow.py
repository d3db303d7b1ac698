from contextlib import ExitStack

from tests.clients.environments import RECIPES
from tests.clients.lab import PATIENCE, marks
from tests.slow.debian import run


def test_a_task_waits_its_turn_and_runs(lab, tmp_path):
    settings = {
        "AIRFLOW_HOME": str(tmp_path),
        "AIRFLOW__CORE__DAGS_FOLDER": str(RECIPES / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW_CONN_KUBERNETES_DEFAULT": '{"conn_type": "kubernetes"}',
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    run("airflow", "db", "migrate", env=lab.environment("airflow", "airflow") | settings)
    command = ("airflow", "dags", "test", "nightly")
    with ExitStack() as stack:
        with lab.busy():
            airflow = stack.enter_context(
                lab.client("airflow", "airflow", tmp_path, *command, **settings)
            )
            airflow.wait_until(lab.pods, PATIENCE)
            assert marks(lab.wait_reserved("count")) == ("pipelines", "user-2", "10m")
        assert airflow.child.wait(PATIENCE) == 0
    assert "Waiting up to 604800s to get the POD scheduled" in airflow.log.read_text()
    assert "counted 100" in airflow.log.read_text()
    assert [job["state"] for job in lab.wait_jobs("count", "ended")] == ["succeeded"]
