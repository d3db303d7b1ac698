import re
from pathlib import Path

import pytest

from podyard.errors import BadInput
from podyard.settings import sources
from podyard.settings.schema import Settings


@pytest.fixture
def load(tmp_path):
    def load(text="", environment=None, flags=None, encoding="utf-8"):
        file = tmp_path / "podyard.yaml"
        file.write_bytes(text.encode(encoding))
        return sources.load(file, environment or {}, flags or {})

    return load


def test_flags_beat_variables_which_beat_the_file(load):
    settings = load(
        "threadiness: 3\nschedulerName: file\napi: {qps: 5, burst: 6}",
        {"PODYARD_THREADINESS": "4", "PODYARD_API_QPS": "7.5", "PODYARD_SCHEDULER_NAME": ""},
        {"threadiness": ("--threadiness", "0")},
    )
    assert (settings.threadiness, settings.scheduler_name) == (0, "file")
    assert (settings.api.qps, settings.api.burst) == (7.5, 6)


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "api:\nlog:\n  dir:\n"])
def test_an_empty_file_or_section_keeps_the_defaults(load, text):
    assert load(text) == Settings()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_like_a_clean_one(load, encoding):
    settings = load("---\r\napi:\r\n  timeout: 1m30s \r\ndryRun: Yes\r\n", encoding=encoding)
    assert (settings.api.timeout, settings.dry_run) == (90, True)


def test_label_values_stay_as_written(load):
    labels = load(
        "nodeSelector:\n  gpu: true\n  cuda: 12.10\n  country: no\n  role:\n"
    ).node_selector
    assert labels == {"gpu": "true", "cuda": "12.10", "country": "no", "role": ""}


@pytest.mark.parametrize("text", ["pool=batch, a/b=c", '{"pool": "batch", "a/b": "c"}'])
def test_a_map_in_a_variable(load, text):
    assert load("", {"PODYARD_NODE_SELECTOR": text}).node_selector == {"pool": "batch", "a/b": "c"}


def test_a_files_relative_paths_start_from_its_folder(load, tmp_path):
    settings = load("kubeconfig: admin.conf", {"PODYARD_STATE_DIR": "state"})
    assert (settings.kubeconfig, settings.state_dir) == (
        tmp_path / "admin.conf",
        Path.cwd() / "state",
    )


def test_the_commands_own_variables_are_not_settings(load):
    names = ["PODYARD_SERVER", "PODYARD_CA_FILE", "PODYARD_IMAGE"]
    assert load("", dict.fromkeys(names, "x")) == Settings()


def test_variables_that_kubernetes_adds_for_services_are_not_settings(load):
    links = ["PODYARD_PORT", "PODYARD_SERVICE_HOST", "PODYARD_REDIS_PORT_6379_TCP_ADDR"]
    assert load("", dict.fromkeys(links, "x")) == Settings()


@pytest.mark.parametrize(
    ("text", "environment", "message"),
    [
        ("\nthreadyness: 2", {}, "line 2: unknown setting threadyness; did you mean threadiness?"),
        ("api: {qsp: }", {}, "unknown setting api.qsp; did you mean qps?"),
        ("logLevel: info", {}, "did you mean log.level?"),
        ("threadiness: two", {}, "threadiness: 'two' is not a whole number"),
        ("threadiness: -1", {}, "threadiness: it must be at least 0"),
        ("threadiness: 1\nthreadiness: 2", {}, "line 2: threadiness is set twice"),
        ("api: {timeout: 10}", {}, "api.timeout: '10' is not a duration"),
        ("api: 3", {}, "api must hold `key: value` pairs"),
        ("log: {level: loud}", {}, "'loud' is not one of"),
        ("lease: {duration: 1s}", {}, "bad setting lease: it needs 0 < renewEvery"),
        ("nodeSelector: {pool: gpu.}", {}, "no node can have the label pool=gpu."),
        ("listen: 9470", {}, "must be HOST:PORT"),
        ("schedulerName: default-scheduler", {}, "belongs to kube-scheduler"),
        ("schedulerName: a..b", {}, "schedulerName 'a..b' must be"),
        ("schedulerName: a-.b", {}, "schedulerName 'a-.b' must be"),
        ("lease: {namespace: Kube-System}", {}, "no namespace can be named 'Kube-System'"),
        ("planners: {namespaces: [-a]}", {}, "namespaces: no namespace can be named '-a'"),
        ("shares: {Lab: {weight: 2}}", {}, "line 1: shares.Lab: no namespace can be named 'Lab'"),
        (
            "staging: [{namespace: team-*, selector: {a: b}, files: [{source: f}]}]",
            {},
            "no namespace can be named 'team-*'",
        ),
        ("a: b\n\tc: d", {}, "line 2:"),
        ("dryRun: true\n---\ndryRun: false", {}, "line 3: a settings file holds one document"),
        ("a: &a [*a]", {}, "aliases expand past the limit"),
        ("[" * 200 + "]" * 200, {}, "nested deeper than the limit"),
        ("#" * (2**20 + 1), {}, "larger than the limit of 1 MiB"),
        ("", {"PODYARD_THREADS": "2"}, "did you mean PODYARD_THREADINESS?"),
        ("", {"PODYARD_DRY_RUN": "maybe"}, "PODYARD_DRY_RUN: dryRun: 'maybe' is neither"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named(load, text, environment, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        load(text, environment)
