"""Looks up 4,096 random rows of 64 from 2 million and pushes their gradients, with AdaGrad."""

import contextlib
import functools
import tempfile

import numpy as np
from timing import BIN, compare, logged_time, median_time, peer_timer, remote_timer
from workloads import DIM, ROWS, sparse_batches

import gradserve as gs


def our_timers(stack, durability):
    batches, gradient = sparse_batches()
    server = stack.enter_context(gs.LocalServer(stack.enter_context(tempfile.TemporaryDirectory())))
    session = gs.connect(server.address).open(
        "bench", None, gs.AdaGrad(), tables={"t": gs.Table(DIM)}, durability=durability
    )
    stack.enter_context(session)
    for keys in np.array_split(np.arange(ROWS), 40):
        session.load({"t": gs.Rows(keys, np.zeros((len(keys), DIM), "f4"))})

    def two_trips():
        session.lookup("t", keys := next(batches))
        session.step({"t": gs.Rows(keys, gradient)})

    ahead = [next(batches)]

    def one_trip():
        ahead.append(next(batches))
        session.step({"t": gs.Rows(ahead.pop(0), gradient)}, lookup={"t": ahead[0]})

    timer = functools.partial(logged_time, session) if durability == "log" else median_time
    return {
        f"gradserve, {durability}, two trips": lambda: timer(two_trips),
        f"gradserve, {durability}, one trip": lambda: timer(one_trip),
    }


def main():
    with contextlib.ExitStack() as stack:
        timers = our_timers(stack, "checkpoint") | our_timers(stack, "log")
        timers |= {
            "TensorFlow": peer_timer(stack, "tensorflow", "sparse"),
            "PyTorch RPC": peer_timer(stack, "pytorch", "rpc_sparse"),
            "in process, push alone: gradserve": remote_timer(stack, BIN / "table_bench", "timer"),
            "in process, push alone: PyTorch": peer_timer(stack, "pytorch", "sparse_alone"),
        }
        print(f"{'lookup and push':36} {'ms':>8} {'/ first':>9}")
        for name, (seconds, ratio) in zip(timers, compare([*timers.values()]), strict=True):
            print(f"{name:36} {seconds * 1e3:8.2f} {ratio:8.2f}x")


if __name__ == "__main__":
    main()
