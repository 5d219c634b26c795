"""One Adam step from Python, a gradient in and the parameters back, beside each peer."""

import argparse
import contextlib
import functools
import tempfile

from timing import BIN, compare, logged_time, median_time, peer_timer, remote_timer
from workloads import dense_gradient

import gradserve as gs

PEERS = {
    "PyTorch RPC": ("pytorch", "rpc_dense"),
    "TensorFlow": ("tensorflow", "dense"),
    "Gloo loop": ("pytorch", "gloo_dense"),
}


def our_timer(stack, size, durability="checkpoint", wire="float32"):
    server = stack.enter_context(gs.LocalServer(stack.enter_context(tempfile.TemporaryDirectory())))
    gradients = {"w": dense_gradient(size)}
    session = gs.connect(server.address).open(
        "bench", gradients, gs.Adam(), durability=durability, wire=wire
    )
    step = functools.partial(stack.enter_context(session).step, gradients)

    def timer():
        if durability == "log":
            return logged_time(session, step)
        seconds = median_time(step)
        session.checkpoint()  # Or the one that is due each minute could slow a peer.
        return seconds

    for _ in range(3):
        timer()
    return timer


def measure(size, rounds):
    """For each contender, its seconds and their ratio to gradserve's."""
    with contextlib.ExitStack() as stack:
        timers = {
            "gradserve": our_timer(stack, size),
            "gradserve, bfloat16": our_timer(stack, size, wire="bfloat16"),
            "gradserve, logged": our_timer(stack, size, "log"),
            "TCP echo": remote_timer(stack, BIN / "step_timer", "echo", size),
        }
        timers |= {name: peer_timer(stack, *peer, size) for name, peer in PEERS.items()}
        return dict(zip(timers, compare([*timers.values()], rounds), strict=True))


def measure_ray(size, rounds):
    with contextlib.ExitStack() as stack:
        return compare([our_timer(stack, size), peer_timer(stack, "ray", "dense", size)], rounds)[1]


def draw(table, path):
    import matplotlib.pyplot as plt

    figure, plots = plt.subplots(1, len(table), sharey=True, figsize=(11, 3), layout="constrained")
    for plot, (size, results) in zip(plots, table.items(), strict=True):
        ratios = [ratio for _, ratio in results.values()]
        colors = [
            "#2563eb" if "gradserve" in name else "#d1d5db" if "echo" in name else "#6b7280"
            for name in results
        ]
        plot.bar_label(plot.barh([*results], ratios, color=colors), fmt="%.2f", padding=2)
        plot.set(title=f"{size:,} parameters", xlim=(0, 1.3 * max(ratios)), xticks=[])
        plot.spines[["top", "right", "bottom"]].set_visible(False)
    plots[0].invert_yaxis()
    figure.supxlabel(
        "Time for one Adam step, with unlogged gradserve as 1. Shorter is faster.", size=10
    )
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[1 << 10, 1 << 16, 1 << 20, 25 << 20])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--chart", help="a PNG file to write")
    arguments = parser.parse_args()
    table = {size: measure(size, arguments.rounds) for size in arguments.sizes}
    for size in table:
        # Last, since Ray's idle processes would slow the other peers.
        table[size]["Ray actor"] = measure_ray(size, arguments.rounds)
        print(f"{size:<22,} {'ms':>8} {'/ first':>9}")
        for name, (seconds, ratio) in table[size].items():
            print(f"{name:22} {seconds * 1e3:8.3f} {ratio:8.2f}x", flush=True)
    if arguments.chart:
        draw(table, arguments.chart)


if __name__ == "__main__":
    main()
