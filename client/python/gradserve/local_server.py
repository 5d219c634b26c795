"""A private server."""

import os
import signal
import subprocess
import weakref

from gradserve import _programs
from gradserve.errors import Error


def _stop(process: subprocess.Popen[str], parent: int) -> None:
    if os.getpid() != parent:  # A forked child must leave the server alone.
        return
    process.terminate()
    process.send_signal(signal.SIGCONT)
    process.wait()


class LocalServer:
    """Runs gradserve-server on a free loopback port, until `close` or the end of this process.

    Attributes:
        address: HOST:PORT, for `connect`.
        pid: The server's process id.
    """

    def __init__(
        self, data_dir: str | os.PathLike[str] | None = None, *, max_memory: int | str | None = None
    ) -> None:
        """Sessions are kept in `data_dir`, or end with the server. `max_memory` is like "8G"."""
        flags = ["--listen=127.0.0.1:0", "--log-level=warn", f"--parent={os.getpid()}"]
        flags.append("--in-memory" if data_dir is None else f"--data-dir={os.fspath(data_dir)}")
        if max_memory is not None:
            flags.append(f"--max-memory={max_memory}")
        process = subprocess.Popen(
            [_programs.DIRECTORY / "gradserve-server", *flags],
            # Variables that are meant for another server must not open, close or move this one.
            env={k: v for k, v in os.environ.items() if not k.startswith("GRADSERVE_")},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            # Out of reach of the terminal's Ctrl-C, so that a handler can still save its work.
            start_new_session=True,
        )
        self.pid = process.pid
        # Not tied to garbage collection, since callers often keep only the address.
        self._stop = weakref.finalize(LocalServer, _stop, process, os.getpid())
        assert process.stdout is not None
        with process.stdout:
            line = process.stdout.readline()
        if not line:
            raise Error(f"the server exited with {process.wait()}; its message is on stderr")
        self.address = line.split()[-1]

    def close(self) -> None:
        """Stops the server, and waits for it."""
        self._stop()

    def __enter__(self) -> "LocalServer":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
