"""Steps that run while the caller computes."""

import os
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from gradserve import _native

T = TypeVar("T")


class Background:
    """Runs a session's submitted calls in order, and closes the session after the last."""

    def __init__(self, native: _native.Session) -> None:
        self._native = native
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
        self._last: threading.Thread | None = None

    def submit(self, call: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()

        def run(previous: threading.Thread | None) -> None:
            if previous is not None:
                previous.join()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call())
                except BaseException as error:
                    future.set_exception(error)

        # A daemon, or Ctrl-C could not end a program whose server has frozen.
        with self._lock:
            thread = threading.Thread(target=run, args=(self._last,), daemon=True)
            self._threads.add(thread)
            thread.start()
            self._last = thread
        return future

    def wait(self) -> None:
        # A future's callback runs on a thread that the later ones wait for.
        if self._last is not None and threading.current_thread() not in self._threads:
            self._last.join()

    def close(self, interrupted: bool = False) -> None:
        if os.getpid() != self._pid:
            return
        try:
            if not interrupted:
                self.wait()
        finally:
            self._native.abandon()
            self.wait()
            self._native.close()

    def finalize(self) -> None:
        """For a session that was never closed, in a program that Ctrl-C may be ending."""
        self.close(interrupted=isinstance(vars(sys).get("last_value"), KeyboardInterrupt))
