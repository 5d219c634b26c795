"""Two workers train the example CNN on Fashion-MNIST: through gradserve, and with DDP on Gloo.

The same two processes take turns at each, a tenth of an epoch at a time.
"""

import contextlib
import subprocess
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from timing import HERE, compare, need_loopback_alone

import gradserve as gs

sys.path.append(str(HERE.parents[1] / "client/examples"))
import fashion_mnist

BATCH, STEPS = 32, 94


def work(rank, address, meeting):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", meeting, rank=rank, world_size=2)
    images, labels = fashion_mnist.load("train")

    def ddp():
        model = torch.nn.parallel.DistributedDataParallel(
            fashion_mnist.make_cnn(), gradient_as_bucket_view=True, static_graph=True
        )
        return model, torch.optim.AdamW(model.parameters(), fused=True)

    def ours(durability):
        model = fashion_mnist.make_cnn()
        return model, gs.torch.RemoteOptimizer(
            torch.optim.AdamW(model.parameters()), address, durability,
            model=model, mode=gs.Sync(2), durability=durability,
        )  # fmt: skip

    def train(model, optimizer):
        dist.barrier()
        start = time.perf_counter()
        for batch in torch.randint(len(images), (STEPS, BATCH)):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
            optimizer.step()
        return 10 * (time.perf_counter() - start)

    runs = {
        "DistributedDataParallel": ddp(),
        "gradserve": ours("checkpoint"),
        "gradserve, logged": ours("log"),
    }
    timings = compare([lambda run=run: train(*run) for run in runs.values()])
    if rank == 0:
        print(f"{'an epoch':24} {'s':>6} {'/ first':>9}")
        for name, (seconds, ratio) in zip(runs, timings, strict=True):
            print(f"{name:24} {seconds:6.2f} {ratio:8.2f}x")
    dist.destroy_process_group()


def main():
    need_loopback_alone()
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())
        places = (
            stack.enter_context(gs.LocalServer(directory)).address,
            f"file://{directory}/meeting",
        )
        stack.enter_context(subprocess.Popen([sys.executable, __file__, *places]))
        work(0, *places)


if __name__ == "__main__":
    work(1, *sys.argv[1:]) if sys.argv[1:] else main()
