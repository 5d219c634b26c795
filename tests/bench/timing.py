"""Times things in turn, in this process or in others, so that a noisy machine slows them alike."""

import os
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
BIN = HERE.parents[1] / "build/release/bin"
# The peers that do not go into the tests' environment have their own.
PEER_PYTHON = os.environ.get("PEER_PYTHON", BIN.parents[1] / "peers/bin/python")
PEER_SETTINGS = (
    # On shared cores, spinning OpenMP threads make PyTorch RPC up to four times as slow.
    "OMP_NUM_THREADS=1",
    # So that large buffers are not faulted in again on each step.
    f"MALLOC_MMAP_THRESHOLD_={1 << 30}",
    f"MALLOC_TRIM_THRESHOLD_={2 << 30}",
    "RAY_USAGE_STATS_ENABLED=0",
    "TF_CPP_MIN_LOG_LEVEL=3",
)
ROUNDS, SLICE = 11, 0.15
WARM_UP = 1.5  # Until each of a peer's threads has all the memory that it needs.


def samples(step, seconds, fewest):
    step()
    times, end = [], time.perf_counter() + seconds
    while len(times) < fewest or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return times


def median_time(step, seconds=SLICE):
    return statistics.median(samples(step, seconds, 3))


def logged_time(session, step):
    """The mean, over long enough to include checkpoints. None is left running to slow a peer."""
    mean = statistics.mean(samples(step, 0.6, 14))
    session.checkpoint()
    return mean


def remote_timer(stack, *command):
    """Starts a process that answers each line of seconds with its median step over that long."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = stack.enter_context(subprocess.Popen([*map(str, command)], **pipes))

    def measure(seconds=SLICE):
        print(seconds, file=process.stdin, flush=True)
        return float(process.stdout.readline())

    measure(WARM_UP)
    return measure


def need_loopback_alone():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("the peers listen on every interface; use ./run bench, which leaves them loopback")
    os.environ.update(TP_SOCKET_IFNAME="lo", GLOO_SOCKET_IFNAME="lo")


def peer_timer(stack, peer, *arguments):
    """Runs a function of peer_PEER.py."""
    need_loopback_alone()
    python = sys.executable if peer == "pytorch" else PEER_PYTHON
    return remote_timer(stack, "env", *PEER_SETTINGS, python, HERE / f"peer_{peer}.py", *arguments)


def serve_timer(step):
    """The other end of `remote_timer`."""
    for line in sys.stdin:
        print(median_time(step, float(line)), flush=True)


def run_named(functions):
    """Calls the function that the command line names, with the rest of it."""
    functions[sys.argv[1]](*sys.argv[2:])


def settled(timer):
    time.sleep(0.05)  # For the last contender's threads to stop spinning.
    return timer()


def compare(timers, rounds=ROUNDS):
    """For each timer, the median of its times and of their ratios to the first timer's."""
    times = [[settled(timer) for timer in timers] for _ in range(rounds)]
    return [
        (statistics.median(t[i] for t in times), statistics.median(t[i] / t[0] for t in times))
        for i in range(len(timers))
    ]
