"""Checks an installation without changing it. Each finding says how to mend what is wrong."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from importlib.resources import files
from typing import Literal, NamedTuple

import yaml

from podyard.broker import worker_registry
from podyard.broker.connection import Broker, RedisDown, check_identity
from podyard.daemon.controllers.delegation import parts as delegation
from podyard.daemon.core import permissions, private_redis
from podyard.daemon.http.access import Access
from podyard.daemon.http.listener import load_certificates
from podyard.daemon.leader.election import PAUSED
from podyard.errors import PodyardError
from podyard.kube import access
from podyard.kube.access import Permission
from podyard.kube.api import Api
from podyard.kube.errors import ApiError
from podyard.kube.lease import LeaseClient
from podyard.kube.watch import list_all
from podyard.model.kinds import NAMESPACES, NODES, Kind, T
from podyard.model.namespace import Namespace
from podyard.model.node import Node
from podyard.scheduler.scheduler import Scheduler
from podyard.scheduler.values.amounts import figure
from podyard.scheduler.values.steps import to_the_end
from podyard.settings.schema import Settings
from podyard.text import counted, some, without_secrets


class Finding(NamedTuple):
    """Reports the result of one check."""

    check: str
    result: Literal["ok", "warning", "failed"]
    message: str
    remedy: str | None = None


async def examine(settings: Settings) -> AsyncIterator[Finding]:
    """Yield a finding for each check, as soon as it is known."""
    yield _settings(settings)
    cluster = None
    try:
        async with Api(settings.kubeconfig, settings.context, settings.api, read_only=True) as api:
            version = (await api.get("/version", tries=1))["gitVersion"]
            where = f"{without_secrets(api.credentials.server)}, context {api.credentials.context}"
            yield Finding("cluster", "ok", f"Kubernetes {version} at {where}")
            missing = await _lacking(api, permissions.of_supervisor(settings))
            if missing:
                yield Finding("permissions", "failed", f"missing: {missing}", _apply("rbac.yaml"))
            else:
                yield Finding("permissions", "ok", "all that are required")
                cluster = await access.cluster_id(api)
                for finding in await _optional_roles(api):
                    yield finding
                yield await _crds(api)
                nodes = await _all(api, NODES)
                yield _nodes(nodes, settings)
                for finding in _shares(nodes, await _all(api, NAMESPACES), settings):
                    yield finding
                if settings.delegation.services:
                    yield await _delegation(api, settings)
                if settings.lease.enabled and not settings.dry_run:
                    yield await _leader(api, settings)
    except PodyardError as error:
        yield Finding("cluster", "failed", str(error), "check --kubeconfig and --context")
    yield await _redis(settings, cluster)


def _settings(settings: Settings) -> Finding:
    try:
        Access(settings, load_certificates(settings.tls))
    except PodyardError as error:  # only a warning, since the daemon may read files that we cannot
        return Finding("settings", "warning", f"`podyard run` would stop here: {error}")
    return Finding("settings", "ok", f"scheduler {settings.scheduler_name}")


def _apply(name: str) -> str:
    return f"kubectl apply -f config/{name}"


async def _lacking(api: Api, needs: list[Permission]) -> str:
    return ", ".join(map(str, await access.missing(api, needs)))


async def _optional_roles(api: Api) -> list[Finding]:
    """Check each optional role. Its rules are read from the shipped file, so the two agree."""

    async def check(file: str, text: str) -> Finding:
        documents = list(yaml.safe_load_all(text))
        bindings = (d for d in documents if d["kind"] == "RoleBinding")
        namespace = next((binding["metadata"]["namespace"] for binding in bindings), "")
        bound = {d["roleRef"]["name"] for d in documents if "roleRef" in d}  # others are for people
        needs = [
            Permission(verb, resource, group, namespace, name)
            for document in documents
            if document["metadata"]["name"] in bound
            for rule in document.get("rules", ())
            for group in rule["apiGroups"]
            for resource in rule["resources"]
            for name in rule.get("resourceNames", [""])
            for verb in rule["verbs"]
        ]
        power = file.removeprefix("rbac-").removesuffix(".yaml")
        if await _lacking(api, needs):
            return Finding(f"power {power}", "ok", "not granted", f"if wanted, {_apply(file)}")
        return Finding(f"power {power}", "ok", "granted")

    roles = {f.name: f for f in files("podyard.config").iterdir() if f.name.startswith("rbac-")}
    return await asyncio.gather(*(check(name, roles[name].read_text()) for name in sorted(roles)))


async def _delegation(api: Api, settings: Settings) -> Finding:
    try:
        await delegation.require_permissions(api, settings)
    except PodyardError as error:
        return _failed("delegation", error)
    return Finding("delegation", "ok", "it may manage its services' Jobs")


def _failed(check: str, error: PodyardError) -> Finding:
    """Split an error's message into its cause and the remedy that follows it."""
    return Finding(check, "failed", *str(error).split("; ", 1))


async def _crds(api: Api) -> Finding:
    try:
        served = (await api.get("/apis/planner.ciena.io/v1alpha1"))["resources"]
    except ApiError as error:
        if error.status != 404:
            raise
        served = []
    if {"scheduleplans", "scheduletriggers"} <= {resource["name"] for resource in served}:
        return Finding("CRDs", "ok", "installed")
    return Finding("CRDs", "ok", "not installed", f"for planned sets, {_apply('crds/')}")


async def _all(api: Api, kind: Kind[T]) -> list[T]:
    events, _ = await list_all(api, kind)
    return [event.item for event in events if event.item]


def _shares(
    nodes: list[Node], namespaces: list[Namespace], settings: Settings
) -> Iterator[Finding]:
    """Point out the shares that no pod can be charged to, and the guarantees that cannot hold."""
    if not settings.shares:
        return
    scheduler = Scheduler(settings)
    for node in nodes:
        scheduler.observe(node)
    tree = scheduler.view.share_tree
    reached = {a.name for n in namespaces for share in tree.covering(n.name) for a in share.path}
    if unused := [name for name in tree.shares if name not in reached]:
        message = f"no existing namespace is covered by {some(unused)}"
        yield Finding("shares", "warning", message, "check `namespaces`, or create the namespace")
    cut = [
        f"{share.name} from {figure(name, stated)} to {figure(name, share.guarantee[name])} {name}"
        for share in to_the_end(scheduler.view.shares())
        for name, stated in share.stated_guarantee.items()
        if share.guarantee[name] < stated
    ]
    if cut:
        message = f"guarantees are scaled down: {some(cut)}"
        yield Finding("shares", "warning", message, "keep them within their parent and the cluster")
    if not (unused or cut):
        yield Finding(
            "shares", "ok", f"{counted(len(tree.shares), 'share')}, each with a namespace"
        )


def _nodes(found: list[Node], settings: Settings) -> Finding:
    pool = settings.node_selector.items()
    nodes = [node for node in found if pool <= node.labels.items()]
    if not nodes:
        return Finding(
            "nodes", "warning", "no node can be used", "add nodes, or check nodeSelector"
        )
    if bad := next((node for node in nodes if node.maintenance_flaw), None):
        message = f"{bad.name} takes no work, as its maintenance is bad: {bad.maintenance_flaw}"
        return Finding("nodes", "warning", message, "`podyard maintenance list` names all such")
    # Kubernetes's own taints come and go, and keep our pods off as much as any.
    shared = [
        node.name
        for node in nodes
        if not any(
            taint.effect != "PreferNoSchedule" and not taint.key.startswith("node.kubernetes.io/")
            for taint in node.taints
        )
    ]
    if not shared:
        return Finding("nodes", "ok", f"{counted(len(nodes), 'node')}, all tainted")
    if settings.extender.enabled:
        terms = "which is safe if it lists podyard as its extender"
        return Finding("nodes", "ok", f"{len(shared)} shared with kube-scheduler, {terms}")
    return Finding(
        "nodes",
        "warning",
        f"another scheduler can bind to {len(shared)} of our {counted(len(nodes), 'node')}, "
        f"such as {shared[0]}, and may race with podyard for room",
        "taint a pool, and confine podyard to it with nodeSelector",
    )


async def _leader(api: Api, settings: Settings) -> Finding:
    client = LeaseClient(api, settings.lease.namespace, settings.scheduler_name)
    try:
        lease = await client.get(settings.api.timeout)
    except ApiError as error:
        if error.status != 404:
            raise
        return Finding("Lease", "ok", "no daemon has run yet")
    if PAUSED in lease.metadata.annotations:
        return Finding("Lease", "warning", "podyard is paused", "podyard resume")
    holder = lease.spec.holder_identity
    return Finding("Lease", "ok", f"last held by {holder}" if holder else "released")


async def _redis(settings: Settings, cluster: str | None) -> Finding:
    try:
        if not settings.redis:
            private_redis.socket_url(settings.state_folder)
            return Finding("Redis", "ok", f"a private one, with {private_redis.find_program()}")
        broker = Broker(settings.redis, settings.queue_prefix, cluster or "")
        workers = (await broker.run(worker_registry.read)).alive
        if cluster:
            await broker.run(check_identity)
    except RedisDown as error:
        return Finding("Redis", "failed", str(error), "start Redis, or correct the redis setting")
    except PodyardError as error:
        return _failed("Redis", error)
    if mismatched := [name for name, beat in workers.items() if beat.settings != settings.digest]:
        message = f"worker {mismatched[0]} has other settings than these"
        return Finding("Redis", "warning", message, "give every process the same settings file")
    return Finding("Redis", "ok", f"{broker.address}, with {counted(len(workers), 'worker')}")
