"""Steps that run while the caller computes."""

import contextlib
import os
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from gradserve import _native

T = TypeVar("T")


class _Runner(threading.Thread):
    """Runs its jobs in order, up to a None."""

    def __init__(self) -> None:
        # A daemon, unlike an executor's, or Ctrl-C could not end a program whose server has frozen.
        super().__init__(daemon=True)
        self.jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        while job := self.jobs.get():
            with contextlib.suppress(BaseException):  # Such as a callback's sys.exit().
                job()
            del job  # It refers to the session.


class Background:
    """Runs a session's submitted calls in order, and closes the session after the last."""

    def __init__(self, native: _native.Session) -> None:
        self._native = native
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._closed = False
        self._runner: _Runner | None = None
        self._last = threading.Lock()  # Held until the last call has ended.

    def submit(self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        running = threading.Lock()
        running.acquire()

        def run() -> None:
            try:
                if future.set_running_or_notify_cancel():
                    future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
            finally:
                running.release()

        with self._lock:
            if not self._closed and os.getpid() == self._pid:
                self._runner = self._runner or _Runner()
                self._runner.jobs.put(run)
                self._last = running
                return future
        run()  # It fails at once, and says why.
        return future

    def wait(self) -> None:
        if self._last.locked() and self._may_wait():
            with self._last:
                pass

    def close(self, interrupted: bool = False) -> None:
        if os.getpid() != self._pid:
            return
        try:
            if not interrupted:
                self.wait()
        finally:
            self._native.abandon()
            with self._lock:
                self._closed = True
            if self._runner is not None:
                self._runner.jobs.put(None)
                if self._may_wait():
                    self._runner.join()
            self._native.close()

    def finalize(self) -> None:
        """For a session that was never closed, in a program that Ctrl-C may be ending."""
        self.close(interrupted=isinstance(vars(sys).get("last_value"), KeyboardInterrupt))

    def _may_wait(self) -> bool:
        """A future's callback runs on the runner itself, and a forked child has none."""
        return threading.current_thread() is not self._runner and os.getpid() == self._pid
