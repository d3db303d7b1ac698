"""The parts of `make bench`, in their order. A part's first line is its title."""

from benchmarks.parts import (
    backlog,
    churn,
    engine,
    large,
    latency,
    parked,
    races,
    scaling,
    watchers,
)

PARTS = {
    "plain": races.plain,
    "spread": races.spread,
    "anti-affinity": races.anti_affinity,
    "devices": races.devices,
    "alibaba": races.alibaba_trace,
    "latency": latency.measure,
    "engine": engine.measure,
    "parked": parked.measure,
    "backlog": backlog.measure,
    "large": large.measure,
    "watchers": watchers.measure,
    "scaling": scaling.measure,
    "churn": churn.measure,
}
