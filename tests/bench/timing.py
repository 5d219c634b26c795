"""Times things in turn, in this process or in others, so that a noisy machine slows them alike."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

BIN = Path(__file__).parents[2] / "build/release/bin"
# The peers that do not go into the tests' environment have their own.
PEER_PYTHON = os.environ.get("PEER_PYTHON", BIN.parents[1] / "peers/bin/python")
ROUNDS, SLICE = 11, 0.15


def median_time(step, seconds=SLICE):
    step()
    samples, end = [], time.perf_counter() + seconds
    while len(samples) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def remote_timer(stack, *command):
    """Starts a process that answers each line of seconds with its median step over that long."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = stack.enter_context(subprocess.Popen(command, **pipes))

    def measure():
        print(SLICE, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    return measure


def serve_timer(step):
    """The other end of `remote_timer`."""
    for line in sys.stdin:
        print(median_time(step, float(line)), flush=True)


def compare(timers, rounds=ROUNDS):
    """For each timer, the median of its times and of their ratios to the first timer's."""
    times = [[timer() for timer in timers] for _ in range(rounds)]
    return [
        (statistics.median(t[i] for t in times), statistics.median(t[i] / t[0] for t in times))
        for i in range(len(timers))
    ]
