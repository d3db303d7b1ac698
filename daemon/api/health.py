"""Serves /healthz, /readyz and /metrics."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import NamedTuple

import prometheus_client as prometheus
from aiohttp import web
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from podyard.broker import worker_registry
from podyard.broker.connection import RedisDown
from podyard.daemon.core.context import Component, DaemonContext
from podyard.logs import Log
from podyard.tasks import in_thread
from podyard.workers.pool import Pool

log = Log(__name__)

prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]


class _Collected(NamedTuple):
    metrics: list[prometheus.Metric]

    def collect(self) -> Iterable[prometheus.Metric]:
        return self.metrics


class Health(Component):
    """Answers probes, and gathers the metrics of every component."""

    def __init__(self, context: DaemonContext, pool: Pool, others: Sequence[Component]) -> None:
        self._context, self._pool, self._others = context, pool, others
        self._worker_counts: dict[worker_registry.Series, float] = {}

    def routes(self) -> Iterable[web.RouteDef]:
        """Return the routes that need no credentials."""
        return [
            web.get("/healthz", self._healthz),
            web.get("/readyz", self._readyz),
            web.get("/metrics", self._metrics),
        ]

    async def _healthz(self, _: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def _readyz(self, _: web.Request) -> web.Response:
        problems = self._context.unready
        return web.Response(
            text="\n".join(problems or ["ok"]) + "\n", status=503 if problems else 200
        )

    async def _metrics(self, _: web.Request) -> web.Response:
        if not self._context.dispatcher.problem:
            with suppress(RedisDown):
                self._worker_counts = await self._context.broker.run(worker_registry.counts)
        # Many shares make thousands of series, which take far longer to write than to read.
        read = _Collected([*prometheus.REGISTRY.collect(), *self.collect()])
        body = await in_thread(lambda: prometheus.generate_latest(read))
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4"})

    def collect(self) -> Iterable[prometheus.Metric]:
        """Yield the metrics that are read at the time of a scrape."""
        context = self._context
        yield GaugeMetricFamily("podyard_leader", "1 on the leader.", context.leadership.valid)
        yield GaugeMetricFamily("podyard_paused", "1 while paused.", context.leadership.paused)
        yield GaugeMetricFamily("podyard_ready", "1 while /readyz says so.", not context.unready)
        text = "Workers on this machine that had to be replaced."
        yield CounterMetricFamily("podyard_worker_restarts", text, self._pool.restarts)
        text = "Calls by the supervisor to the API server; code 0 means no answer."
        calls = CounterMetricFamily("podyard_api_calls", text, labels=["method", "code"])
        for (method, status), count in context.api.calls.items():
            calls.add_metric([method, str(status)], count)
        yield calls
        if context.leadership.leading:  # or sums over replicas would count them twice
            yield from self._worker_metrics()
            for component in self._others:
                try:
                    yield from component.metrics()
                except Exception:  # the alerts need the rest
                    log.exception("cannot read some metrics", part=type(component).__name__)

    def _worker_metrics(self) -> Iterable[prometheus.Metric]:
        families: dict[str, CounterMetricFamily] = {}
        for series, count in self._worker_counts.items():
            name = f"podyard_{series.name}"
            family = families.setdefault(name, CounterMetricFamily(name, series.help))
            family.add_sample(f"{name}_total", dict(series.labels), count)
        return families.values()
