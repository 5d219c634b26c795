"""Workers come, go and are killed, over TLS and under a watcher. Fails if the server's use grows.

The argument is the number of minutes, 20 by default.
"""

import contextlib
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import gradserve as gs

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.closed import Closed, fetch
from support.processes import Server

MODES = {"async": gs.Async(), "stale": gs.Stale(2), "sync": gs.Sync(1, timeout=5)}


def work(address):
    client, draws = gs.connect(address), np.random.default_rng()
    gradient = draws.standard_normal(50_000, "f4")
    while True:
        name = random.choice([*MODES, "brief"])
        tables = {"t": gs.Table(8, admit_after=2, max_rows=5000)}
        gone = (gs.NotFoundError, gs.SessionLostError) if name == "brief" else ()
        with (
            contextlib.suppress(*gone),
            client.open(
                name, {"w": gradient}, gs.Adam(), tables=tables, mode=MODES.get(name)
            ) as session,
        ):
            for _ in range(random.randrange(100)):
                keys = draws.zipf(1.1, 200)
                session.step(
                    {"w": gradient, "t": gs.Rows(keys, np.ones((200, 8)))}, lookup={"t": keys}
                )
                time.sleep(0.01)
            if name == "brief":
                client.remove(name)


def usage(server):
    process = Path(f"/proc/{server.process.pid}")
    disk = subprocess.run(["du", "-sb", server.data], capture_output=True).stdout
    return {
        "memory (MiB)": int((process / "statm").read_text().split()[1])
        * os.sysconf("SC_PAGESIZE")
        / 2**20,
        "descriptors": len([*(process / "fd").iterdir()]),
        "threads": len([*(process / "task").iterdir()]),
        "disk (MiB)": int(disk.split()[0]) / 2**20,
    }


def main(directory, minutes):
    closed = Closed(Server(directory, "--secure", "--http=127.0.0.1:0"))
    server, workers, samples = closed.server, [], []
    os.environ["GRADSERVE_CREDENTIALS"] = str(closed.file)
    try:
        end = time.monotonic() + 60 * minutes
        while time.monotonic() < end:
            assert all(worker.poll() is None for worker in workers), "a worker failed"
            workers.append(subprocess.Popen([sys.executable, __file__, "work", server.address]))
            if len(workers) > 4:
                (killed := workers.pop(random.randrange(4))).kill()
                killed.wait()
            time.sleep(2)
            assert fetch(server, "/metrics", closed.token, closed.file).status == 200
            samples.append(usage(server))
        steps = sum(info.step for info in gs.connect(server.address).sessions())
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
        server.stop()
    print(f"{steps} steps, {len(samples) - 4} workers killed. Medians by quarter:")
    grown = []
    for what in samples[0]:
        quarters = [statistics.median(s[what] for s in part) for part in np.array_split(samples, 4)]
        print(f"{what:14}", *(f"{value:8.1f}" for value in quarters))
        grown += [what] if quarters[3] > 1.1 * quarters[1] + 2 else []
    sys.exit(f"these grew: {grown}" if grown else 0)


if __name__ == "__main__":
    if sys.argv[1:2] == ["work"]:
        work(sys.argv[2])
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), float(sys.argv[1]) if sys.argv[1:] else 20)
