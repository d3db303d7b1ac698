"""Planners behind a stand-in for gRPC's channel, whose own threads and clock are real."""

import asyncio
from contextlib import AbstractAsyncContextManager

import grpc

from tests.cluster.planning import generated


class Planner:
    """`answer` is the assignments, an error's text, or None to stay silent."""

    def __init__(self, port, answer):
        self.port, self.answer, self.requests = port, answer, []


class Planners:
    def __init__(self, monkeypatch):
        self._by_port = {}
        monkeypatch.setattr(grpc.aio, "insecure_channel", self._connect)

    def new(self, answer):
        port = len(self._by_port) + 1
        return self._by_port.setdefault(port, Planner(port, answer))

    def _connect(self, target, options):
        return _Channel(self._by_port.get(int(target.rpartition(":")[2])))


def _error(code, details):
    return grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(), details)


class _Channel(AbstractAsyncContextManager):
    def __init__(self, planner):
        self._planner = planner

    async def __aexit__(self, *_):
        pass

    def unary_unary(self, method, response_deserializer):
        async def call(request, timeout):
            return response_deserializer(await self._answer(request, timeout))

        return call

    async def _answer(self, request, timeout):
        if self._planner is None:
            raise _error(grpc.StatusCode.UNAVAILABLE, "connection refused")
        messages, answer = generated()[0], self._planner.answer
        self._planner.requests.append(messages.SchedulePlanRequest.FromString(request))
        if answer is None:
            await asyncio.sleep(timeout)
            raise _error(grpc.StatusCode.DEADLINE_EXCEEDED, "")
        if isinstance(answer, str):
            raise _error(grpc.StatusCode.INTERNAL, answer)
        return messages.SchedulePlanResponse(assignments=answer).SerializeToString()
