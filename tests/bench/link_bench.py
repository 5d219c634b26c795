"""An Adam step of 1 Mi parameters where each shard has 200 Mbit/s each way."""

import contextlib
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import BIN, compare, remote_timer, serve_timer

import gradserve as gs

sys.path.append(str(Path(__file__).parents[1]))
from support.network import network

CASES = [(1, "float32"), (2, "float32"), (3, "float32"), (1, "bfloat16"), (1, "int8"), (3, "int8")]


def worker(addresses, wire, credentials):
    gradients = {"w": np.random.default_rng(0).standard_normal(1 << 20, "f4")}
    client = gs.connect(addresses, credentials=credentials)
    session = client.open(f"{addresses} {wire}", gradients, gs.Adam(), wire=wire)
    serve_timer(lambda: session.step(gradients))


def main():
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        *shards, home = stack.enter_context(network(4, ["200mbit"] * 3))
        for host in shards:
            flags = (
                f"--listen={host.ip}:7470",
                f"--data-dir={directory}/{host.ip}",
                "--log-level=warn",
            )
            command = [
                *host.prefix,
                BIN / "gradserve-server",
                *flags,
                f"--credentials-dir={directory}",
            ]
            server = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(server.terminate)
            server.stdout.readline()
        timers = []
        for count, wire in CASES:
            addresses = ",".join(f"{host.ip}:7470" for host in shards[:count])
            command = (sys.executable, __file__, addresses, wire, f"{directory}/credentials")
            timers.append(remote_timer(stack, *home.prefix, *command))
        print(f"{'shards':>6} {'wire':>9} {'ms':>8} {'speed':>7}")
        for (count, wire), (seconds, ratio) in zip(CASES, compare(timers, rounds=3), strict=True):
            print(f"{count:6} {wire:>9} {seconds * 1e3:8.1f} {1 / ratio:6.2f}x")


if __name__ == "__main__":
    worker(*sys.argv[1:]) if sys.argv[1:] else main()
