"""Puts the standard library's clocks, threads, event loops and processes on the kernel."""

import asyncio
import concurrent.futures
import functools
import gc
import importlib
import logging
import os
import pkgutil
import queue
import random
import select
import selectors
import signal
import socket
import socketserver
import sys
import threading
import time
import types
from contextlib import contextmanager, suppress

import multiprocess
import pytest
import time_machine
import uvloop
from greenlet import GreenletExit, getcurrent
from prometheus_client.values import MutexValue

import podyard
from podyard import children
from podyard.daemon.core import timed_loop
from tests.virtual.harness.kernel import Kernel, Unschedulable

_monotonic = time.monotonic


@contextmanager
def virtual_machine():
    """Yield a kernel on which everything in this thread runs until the block ends."""
    captured_clocks, root = _captured_clocks(), logging.getLogger()
    with (
        time_machine.travel(int(time.time()), tick=False) as calendar,
        pytest.MonkeyPatch.context() as monkeypatch,
    ):
        kernel = Kernel(lambda now: calendar.shift(offset + now - time.time()))
        offset = time.time() - kernel.now
        patch = functools.partial(_patch, monkeypatch)
        _patch_clocks(patch, kernel)
        for cell in captured_clocks:
            monkeypatch.setattr(cell, "cell_contents", time.monotonic)
        _patch_threads(patch, kernel)
        _patch_sockets(patch, kernel)
        _patch_processes(patch, kernel)
        _patch_metrics(patch, kernel)
        monkeypatch.setattr(gc, "callbacks", [])
        monkeypatch.setattr(root, "handlers", [])
        monkeypatch.setattr(root, "level", root.level)
        monkeypatch.setattr(sys, "argv", sys.argv)
        random.seed(0)
        try:
            yield kernel
        finally:
            kernel.shut_down()
            logging.getLogger("podyard").setLevel(logging.NOTSET)


def _patch(monkeypatch, owner, name, virtual):
    """Replace a function for this thread alone, since pytest has real threads of its own."""
    real, ours = getattr(owner, name), threading.get_ident()

    def either(*args, **kwargs):
        return (virtual if threading.get_ident() == ours else real)(*args, **kwargs)

    monkeypatch.setattr(owner, name, either)


@functools.cache
def _captured_clocks():
    """Import podyard, and return the cells in which dataclass defaults hold the real clock."""
    for module in pkgutil.walk_packages(podyard.__path__, "podyard."):
        if not module.name.startswith(("podyard.__main__", "podyard.sandbox")):
            importlib.import_module(module.name)
    return [each for each in gc.get_referrers(_monotonic) if isinstance(each, types.CellType)]


def _patch_clocks(patch, kernel):
    for owner, name in (time, "monotonic"), (time, "thread_time"), (threading, "_time"):
        patch(owner, name, kernel.read_clock)
    patch(time, "clock_gettime", lambda _: kernel.read_clock())
    patch(time, "sleep", kernel.sleep)


class _Lock:
    """What a Condition blocks on, and so also an Event, a Semaphore, a Queue and a Future."""

    def __init__(self, kernel):
        self._kernel, self._locked, self._wait = kernel, False, None

    def acquire(self, blocking=True, timeout=None):
        if self._locked:
            self._wait = Unschedulable(getcurrent())
            if not (blocking and self._kernel.block(self._wait, timeout)):
                return False
        self._locked = True
        return True

    def release(self):
        self._locked = False
        if self._wait:
            self._kernel.wake(self._wait)


def _patch_threads(patch, kernel):
    def start(thread):
        thread.ended = threading.Event()

        def run():
            try:
                thread.run()
            finally:
                thread.ended.set()

        kernel.start_thread(run)

    def submit(_, call, *args, **kwargs):
        future = concurrent.futures.Future()

        def run():
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call(*args, **kwargs))
                except Exception as error:
                    future.set_exception(error)

        kernel.start_thread(run)
        return future

    patch(threading, "_allocate_lock", lambda: _Lock(kernel))
    patch(threading.Thread, "start", start)
    patch(threading.Thread, "join", lambda thread, timeout=None: thread.ended.wait(timeout))
    patch(concurrent.futures.ThreadPoolExecutor, "submit", submit)
    for module in (asyncio.events, timed_loop):
        patch(module, "new_event_loop", lambda: _EventLoop(kernel))
    patch(uvloop, "run", asyncio.run)


class _Selector(selectors.EpollSelector):
    def __init__(self, kernel):
        super().__init__()
        self._kernel = kernel

    def select(self, timeout=None):
        self._kernel.wait_for_file(self.fileno(), timeout)
        return super().select(0)


class _LoopSelector(_Selector):
    def select(self, timeout=None):
        try:
            return super().select(timeout)
        except GreenletExit:  # the process has ended, so every `await` fails until no task is left
            for task in asyncio.all_tasks():
                task.cancel()
            return []


class _EventLoop(asyncio.SelectorEventLoop):
    def __init__(self, kernel):
        self._process = kernel.current
        super().__init__(_LoopSelector(kernel))

    def add_signal_handler(self, number, call, *args):
        self._process.signal_handlers[number] = lambda: self.call_soon_threadsafe(call, *args)

    def call_exception_handler(self, context):
        if self._process.alive:
            super().call_exception_handler(context)


def _patch_sockets(patch, kernel):
    """Let a process's connections end with it, and blocking clients wait on the kernel."""
    create, receive = socket.socket.__init__, socket.socket.recv_into

    def register(link, *args, **kwargs):
        create(link, *args, **kwargs)
        if link.family in (socket.AF_INET, socket.AF_INET6):
            kernel.current.sockets.add(link)

    def wait_until_ready(link, events):
        if not kernel.wait_for_file(link.fileno(), link.gettimeout(), events):
            raise TimeoutError("timed out")

    def recv_into(link, *args):
        if link.gettimeout() != 0:
            wait_until_ready(link, select.POLLIN)
        return receive(link, *args)

    def sendall(link, data):
        left = memoryview(data)
        while left:
            wait_until_ready(link, select.POLLOUT)
            with suppress(BlockingIOError):
                left = left[link.send(left, socket.MSG_DONTWAIT) :]

    patch(socket.socket, "__init__", register)
    patch(socket.socket, "recv_into", recv_into)
    patch(socket.socket, "sendall", sendall)
    patch(socketserver, "_ServerSelector", lambda: _Selector(kernel))


class _Child:
    """A `multiprocess.Process`."""

    def __init__(self, kernel, target, args, daemon):
        self._kernel, self._main = kernel, lambda: target(*args)

    def start(self):
        self._process = process = self._kernel.start_process(self._main, self._kernel.current)
        self.pid, self.sentinel = process.pid, process.exit_pipe()
        self.terminate, self.kill, self.join = process.terminate, process.kill, process.wait

    @property
    def exitcode(self):
        return self._process.returncode

    def close(self):
        pass

    def __del__(self):
        os.close(self.sentinel)


class _Pipe(queue.Queue):
    """Both ends of a `multiprocess.Pipe`."""

    send, recv = queue.Queue.put, queue.Queue.get

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass


def _patch_processes(patch, kernel):
    def exit_at_once(status):
        kernel.current.exit(status)
        raise SystemExit(status)

    context = types.SimpleNamespace(
        Process=functools.partial(_Child, kernel), Pipe=lambda duplex: (_Pipe(),) * 2
    )
    patch(multiprocess, "get_context", lambda _: context)
    patch(os, "_exit", exit_at_once)
    patch(os, "kill", lambda pid, number: kernel.processes[pid].send_signal(number))
    patch(os, "getppid", os.getpid)
    # These would act on pytest's own process.
    patch(children, "_prctl", lambda *_: None)
    patch(signal, "signal", lambda *_: None)
    patch(logging, "shutdown", lambda: None)
    for tuning in ("set_threshold", "disable", "freeze"):
        patch(gc, tuning, lambda *_: None)
    patch(gc, "collect", lambda *_: 0)
    patch(gc, "unfreeze", lambda: None)


def _patch_metrics(patch, kernel):
    """Give each process its own values of the metrics that are module globals."""

    def get(value):
        return kernel.current.globals.get(value, 0.0)

    def put(value, amount, timestamp=None):
        kernel.current.globals[value] = amount

    patch(MutexValue, "get", get)
    patch(MutexValue, "set", put)
    patch(MutexValue, "inc", lambda value, amount: put(value, get(value) + amount))
