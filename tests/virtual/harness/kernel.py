"""A scheduler of virtual processes and threads, and their clock."""

import asyncio
import heapq
import io
import itertools
import os
import select
import signal
import socket
import sys
import traceback
import weakref
from collections import deque
from contextlib import redirect_stderr, redirect_stdout, suppress

from greenlet import GreenletExit, getcurrent, greenlet

# Work takes a little time, or a loop that spins until a deadline would never end.
_SECONDS_PER_ROUND, _SECONDS_PER_READING = 2e-5, 1e-6
_FIRST_PID = 2**23  # above any that Linux gives out, so a signal cannot reach a real process


class Unschedulable:
    """One wait of one thread."""

    def __init__(self, thread):
        self.thread = thread
        self.over = self.timed_out = False


class Process:
    """A group of threads that are frozen and killed together, with the interface of `Popen`."""

    def __init__(self, kernel, parent):
        self.pid = next(kernel.pids)
        self.returncode = None
        self.children = []
        self.stdout, self.stderr = io.StringIO(), io.StringIO()
        self.signal_handlers = {}
        self.sockets = weakref.WeakSet()
        self.globals = {}  # its own copies of what real processes would not share
        self.waits = set()
        self.frozen = False
        self.held_back = []  # waits that ended while it was frozen
        self._kernel = kernel
        self._on_exit = []
        if parent:
            parent.children.append(self)
            self.stdout, self.stderr = parent.stdout, parent.stderr

    @property
    def alive(self):
        return self.returncode is None

    def family(self):
        """Return this process and all its descendants."""
        return [self, *(each for child in self.children for each in child.family())]

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        if self.alive:
            wait = Unschedulable(getcurrent())
            self._on_exit.append(lambda: self._kernel.wake(wait))
            assert self._kernel.block(wait, timeout), f"it did not end within {timeout} s"
        return self.returncode

    def exit_pipe(self):
        """Return a file descriptor that becomes readable when the process ends."""
        read, write = os.pipe()
        self._on_exit.append(lambda: os.close(write))
        return read

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def send_signal(self, number):
        if not self.alive:
            return
        if number == signal.SIGSTOP:
            self.frozen = True
        elif number == signal.SIGCONT:
            self._thaw()
        elif number in self.signal_handlers:
            self.signal_handlers[number]()
        else:
            self.exit(-number)

    def exit(self, status):
        """End it and its children. Its threads then unwind, cut off from everything else."""
        if not self.alive:
            return
        self.returncode = status
        for each in self.sockets:
            with suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)
        self._thaw()
        for wait in list(self.waits):
            self._kernel.wake(wait)
        for child in self.children:
            child.kill()
        for call in self._on_exit:
            call()

    def _thaw(self):
        self.frozen = False
        self._kernel.ready.extend(self.held_back)
        self.held_back.clear()


class _Output(io.TextIOBase):
    """Stands in for stdout or stderr, and writes to that of the process that is running."""

    encoding, errors = "utf-8", "strict"

    def __init__(self, kernel, name):
        self._kernel, self._name = kernel, name

    def write(self, text):
        process = self._kernel.current
        return getattr(process, self._name).write(text if process.alive else text[:0])


class Kernel:
    """The greenlet that builds it is the test's, and runs the others whenever it has to wait."""

    def __init__(self, on_tick):
        self.now = 1000.0
        self.pids = itertools.count(_FIRST_PID)
        self.test = Process(self, None)
        self.ready = deque()
        self._on_tick = on_tick
        self._main = getcurrent()
        self.processes = {}  # by PID
        self._threads = set()
        self._timers, self._order = [], itertools.count()
        self._files = {}  # by wait: a file descriptor, and the events that end the wait
        self._stdout, self._stderr = _Output(self, "stdout"), _Output(self, "stderr")

    @property
    def current(self):
        """The process that is running."""
        return getattr(getcurrent(), "process", self.test)

    def read_clock(self):
        self.now += _SECONDS_PER_READING
        return self.now

    def start_process(self, main, parent=None):
        """Run `main` as a process. It shares its parent's output, and dies with it."""
        process = Process(self, parent)
        self.processes[process.pid] = process

        def run():
            status = 1
            try:
                main()
                status = 0
            except SystemExit as end:
                status = end.code or 0
            except Exception:
                traceback.print_exc()
            finally:
                process.exit(status)

        self.start_thread(run, process)
        return process

    def start_thread(self, work, process=None):
        def run():
            try:
                if thread.process.alive:
                    work()
            except (Exception, asyncio.CancelledError):
                traceback.print_exc()
            finally:
                self._threads.discard(thread)

        thread = greenlet(run, self._main)
        thread.process = process or self.current
        self._threads.add(thread)
        self.wake(Unschedulable(thread))

    def sleep(self, seconds):
        self.block(Unschedulable(getcurrent()), seconds)

    def wait_for_file(self, descriptor, timeout, events=select.POLLIN):
        """Return whether the file became ready in time."""
        wait = Unschedulable(getcurrent())
        self._files[wait] = descriptor, events
        try:
            return self.block(wait, timeout)
        finally:
            self._files.pop(wait, None)

    def wake(self, wait, timed_out=False):
        if not wait.over:
            wait.over, wait.timed_out = True, timed_out
            self._files.pop(wait, None)
            self.ready.append(wait)

    def block(self, wait, timeout):
        """Let the others run, and return whether `wait` was woken in time.

        Raise GreenletExit in a process that has ended.
        """
        process = self.current
        if process.alive:
            if timeout is not None:
                heapq.heappush(self._timers, (self.now + timeout, next(self._order), wait))
            process.waits.add(wait)
            self._switch_away(wait)
            process.waits.discard(wait)
        if not process.alive and getcurrent() is not self._main:
            raise GreenletExit
        return not wait.timed_out

    def shut_down(self):
        """Kill every process, and let their threads unwind."""
        for process in [*self.processes.values(), self.test]:
            process.kill()
        while self.ready:
            self._resume(self.ready.popleft())
        assert not self._threads, "a thread outlived its process"

    def _switch_away(self, wait):
        # asyncio keeps these for each real thread, and all greenlets share one.
        loop, hooks = asyncio._get_running_loop(), sys.get_asyncgen_hooks()
        asyncio._set_running_loop(None)
        try:
            if getcurrent() is self._main:
                while (other := self._next()) is not wait:
                    self._resume(other)
            else:
                self._main.switch()
        finally:
            asyncio._set_running_loop(loop)
            sys.set_asyncgen_hooks(*hooks)

    def _resume(self, wait):
        thread = wait.thread
        if thread is self._main:  # a wait of the test's that an exception has cut short
            return
        if thread.process.frozen:
            thread.process.held_back.append(wait)
        else:
            with redirect_stdout(self._stdout), redirect_stderr(self._stderr):
                thread.switch()

    def _next(self):
        if not self.ready:
            self.now += _SECONDS_PER_ROUND
            self._poll_files()
            while self._timers and (self._timers[0][0] <= self.now or not self.ready):
                due, _, wait = heapq.heappop(self._timers)
                if not wait.over:
                    self.now = max(self.now, due)
                    self.wake(wait, timed_out=True)
            assert self.ready, "every thread waits for ever"
            self._on_tick(self.now)
        return self.ready.popleft()

    def _poll_files(self):
        # Linux delivers on loopback during the send, so nothing is on its way when none is ready.
        poll = select.poll()
        for descriptor, events in self._files.values():
            poll.register(descriptor, events)
        if ready := dict(poll.poll(0)):
            for wait in [wait for wait, (file, _) in self._files.items() if file in ready]:
                self.wake(wait)
