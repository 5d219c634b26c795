"""Looks up 4,096 random rows of 64 from 2 million and pushes their gradients, with AdaGrad.

With a peer's name, this is that peer's worker or server. Their servers listen on every interface,
so ./run bench gives them a network namespace that has only loopback.
"""

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile

import numpy as np
from timing import BIN, PEER_PYTHON, compare, median_time, remote_timer, serve_timer

ROWS, DIM, BATCH = 2_000_000, 64, 4096
RANDOM = np.random.default_rng()
KEYS = itertools.cycle(RANDOM.integers(ROWS, size=(1000, BATCH)))
GRADIENT = RANDOM.standard_normal((BATCH, DIM), "f4")
TENSORFLOW_ADDRESS = "127.0.0.1:7481"


def tensorflow_server():
    import tensorflow as tf

    server = tf.distribute.Server({"ps": [TENSORFLOW_ADDRESS]})
    sys.stdin.read()
    return server


def tensorflow_worker():
    """A graph session straight to the ps task, which is faster than the Keras strategy."""
    import tensorflow.compat.v1 as tf

    tf.disable_eager_execution()
    weights, sums = (tf.Variable(tf.fill([ROWS, DIM], 0.1)) for _ in range(2))
    keys, gradient = tf.placeholder(tf.int64, [BATCH]), tf.placeholder(tf.float32, [BATCH, DIM])
    update = tf.raw_ops.ResourceSparseApplyAdagradV2(
        var=weights.handle, accum=sums.handle, lr=0.01, epsilon=1e-8, grad=gradient, indices=keys
    )
    rows = tf.gather(weights, keys)
    with (
        subprocess.Popen([sys.executable, __file__, "tensorflow_server"], stdin=subprocess.PIPE),
        tf.Session(f"grpc://{TENSORFLOW_ADDRESS}") as session,
    ):
        session.run(tf.global_variables_initializer())
        lookup = session.make_callable(rows, [keys])
        push = session.make_callable(update, [keys, gradient])
        serve_timer(lambda: (lookup(batch := next(KEYS)), push(batch, GRADIENT)))


class TorchTable:
    held = None

    def __init__(self):
        import torch

        torch.sparse.check_sparse_tensor_invariants.disable()
        self.torch, self.weights = torch, torch.zeros(ROWS, DIM, requires_grad=True)
        self.optimizer = torch.optim.Adagrad([self.weights])
        TorchTable.held = self

    @staticmethod
    def lookup(keys):
        return TorchTable.held.weights.detach().index_select(0, keys)

    @staticmethod
    def push(keys, gradient):
        self = TorchTable.held
        self.weights.grad = self.torch.sparse_coo_tensor(keys[None], gradient, (ROWS, DIM))
        self.optimizer.step()


@contextlib.contextmanager
def torch_rpc(rank, file):
    from torch.distributed import rpc

    options = rpc.TensorPipeRpcBackendOptions(
        init_method=f"file://{file}", _transports=["uv"], _channels=["basic"]
    )
    rpc.init_rpc(str(rank), rank=rank, world_size=2, rpc_backend_options=options)
    yield rpc
    rpc.shutdown()


def torch_server(file):
    TorchTable()
    with torch_rpc(0, file):
        pass


def torch_worker():
    import torch

    def step():
        keys = torch.from_numpy(next(KEYS))
        rpc.rpc_sync("0", TorchTable.lookup, (keys,))
        rpc.rpc_sync("0", TorchTable.push, (keys, torch.from_numpy(GRADIENT)))

    with (
        tempfile.TemporaryDirectory() as directory,
        subprocess.Popen([sys.executable, __file__, "torch_server", f"{directory}/meeting"]),
        torch_rpc(1, f"{directory}/meeting") as rpc,
    ):
        serve_timer(step)


def torch_alone():
    import torch

    torch.set_num_threads(1)
    TorchTable()
    serve_timer(lambda: TorchTable.push(torch.from_numpy(next(KEYS)), torch.from_numpy(GRADIENT)))


def our_timers(stack, durability):
    import gradserve as gs

    server = stack.enter_context(gs.LocalServer(stack.enter_context(tempfile.TemporaryDirectory())))
    session = gs.connect(server.address).open(
        "bench", None, gs.AdaGrad(), tables={"t": gs.Table(DIM)}, durability=durability
    )
    stack.enter_context(session)
    for keys in np.array_split(np.arange(ROWS), 40):
        session.load({"t": gs.Rows(keys, np.zeros((len(keys), DIM), "f4"))})

    def two_trips():
        session.lookup("t", keys := next(KEYS))
        session.step({"t": gs.Rows(keys, GRADIENT)})

    ahead = [next(KEYS)]

    def one_trip():
        ahead.append(next(KEYS))
        session.step({"t": gs.Rows(ahead.pop(0), GRADIENT)}, lookup={"t": ahead[0]})

    return {
        f"gradserve, {durability}, two trips": lambda: median_time(two_trips),
        f"gradserve, {durability}, one trip": lambda: median_time(one_trip),
    }


def main():
    os.environ |= {
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "TP_SOCKET_IFNAME": "lo",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    with contextlib.ExitStack() as stack:
        timers = our_timers(stack, "checkpoint") | our_timers(stack, "log")
        for name, *command in [
            ("TensorFlow", PEER_PYTHON, __file__, "tensorflow_worker"),
            ("PyTorch RPC", sys.executable, __file__, "torch_worker"),
            ("in process, push alone: gradserve", BIN / "table_bench", "timer"),
            ("in process, push alone: PyTorch", sys.executable, __file__, "torch_alone"),
        ]:
            timers[name] = remote_timer(stack, *command)
            timers[name]()
        print(f"{'lookup and push':36} {'ms':>8} {'/ first':>9}")
        for name, (seconds, ratio) in zip(timers, compare([*timers.values()]), strict=True):
            print(f"{name:36} {seconds * 1e3:8.2f} {ratio:8.2f}x")


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:]) if sys.argv[1:] else main()
