"""The programs under test, as real processes."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BIN = Path(os.environ.get("GRADSERVE_TEST_BIN", ROOT / "build/release/bin"))


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


def run(*command, **options):
    options = {"stdin": subprocess.DEVNULL, "timeout": 300} | options
    return subprocess.run(command, capture_output=True, text=True, **options)


def need(program):
    """Outside CI, skips the test if the program is not installed."""
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip(f"needs {program}, which .ci/run installs")
    return program


def snippets(page, language):
    """The code blocks of a page of the docs."""
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


class Server:
    def __init__(self, directory, *flags, prefix=(), address="127.0.0.1:0", env=None):
        """`directory` gets the log and the data. `prefix` is a command to run the server under."""
        directory.mkdir(exist_ok=True)
        self.log, self.data = directory / "log", directory / "data"
        self.flags = flags if "--in-memory" in flags else (*flags, f"--data-dir={self.data}")
        self.prefix, self.env = prefix, os.environ | (env or {})
        self.address = address
        self.start()

    def start(self):
        """Starts it, or starts it again on the same port."""
        command = [*self.prefix, BIN / "gradserve-server", f"--listen={self.address}", *self.flags]
        with self.log.open("a") as stderr:
            self.process = subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=stderr, text=True, env=self.env
            )
        with self.process.stdout:
            line = self.process.stdout.readline()
        assert line.startswith("listening on "), self.log.read_text()
        self.address = line.split()[-1]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def crash_and_restart(self):
        self.kill()
        self.start()

    def cli(self, *arguments, **options):
        return run(BIN / "gradserve", *arguments, "--server", self.address, **options)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def stop(self):
        if self.process.returncode is not None:
            return
        self.process.terminate()
        self.thaw()
        try:
            assert self.process.wait(60) == 0, self.log.read_text()
        finally:
            self.process.kill()


@contextlib.contextmanager
def python(*arguments, **options):
    """Runs Python in the background, with its output in a pipe, until the block ends."""
    options = {"stdout": subprocess.PIPE, "stdin": subprocess.PIPE, "text": True} | options
    # A shell's background jobs ignore Ctrl-C, and pass that on.
    command = ["env", "--default-signal=INT", sys.executable, "-u", *map(str, arguments)]
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def is_running(pid):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")")[-1].split()[0] != "Z"
    return False


def addresses(servers):
    return [server.address for server in servers]
