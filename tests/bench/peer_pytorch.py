"""Parameter servers made of PyTorch's RPC and of Gloo, over TCP, and its optimizers alone."""

import contextlib
import subprocess
import sys
import tempfile
import warnings

import torch
import torch.distributed as dist
from timing import run_named, serve_timer
from torch.distributed import rpc
from torch.optim.adam import adam
from workloads import DIM, ROWS, dense_gradient, sparse_batches


class Dense:
    """Fused Adam, called as a function, which saves the optimizer's own overhead."""

    def __init__(self, size):
        self.weights, self.mean, self.squares = (torch.zeros(int(size)) for _ in range(3))
        self.steps = torch.zeros(())

    def step(self, gradient):
        adam(
            [self.weights], [gradient], [self.mean], [self.squares], [], [self.steps], fused=True,
            amsgrad=False, beta1=0.9, beta2=0.999, lr=1e-3, weight_decay=0, eps=1e-8,
            maximize=False,
        )  # fmt: skip
        return self.weights


class Sparse:
    def __init__(self, rows):
        torch.sparse.check_sparse_tensor_invariants.disable()
        self.weights = torch.zeros(int(rows), DIM, requires_grad=True)
        self.optimizer = torch.optim.Adagrad([self.weights])

    def lookup(self, keys):
        return self.weights.detach().index_select(0, keys)

    def push(self, keys, gradient):
        self.weights.grad = torch.sparse_coo_tensor(keys[None], gradient, self.weights.shape)
        self.optimizer.step()


held = []


def call(method, *arguments):
    return getattr(held[0], method)(*arguments)


@contextlib.contextmanager
def partner(*arguments):
    """Runs one of these functions in another process. Its last argument is where the two meet."""
    with tempfile.TemporaryDirectory() as directory:
        meeting = f"file://{directory}/meeting"
        with subprocess.Popen([sys.executable, __file__, *map(str, arguments), meeting]):
            yield meeting


@contextlib.contextmanager
def joined(rank, meeting):
    warnings.filterwarnings("ignore", "You are using a Backend")  # From within init_rpc.
    options = rpc.TensorPipeRpcBackendOptions(
        init_method=meeting, _transports=["uv"], _channels=["basic"]
    )
    rpc.init_rpc(str(rank), rank=rank, world_size=2, rpc_backend_options=options)
    yield
    rpc.shutdown()


def rpc_server(kind, size, meeting):
    held.append(globals()[kind](size))
    with joined(0, meeting):
        pass


def rpc_dense(size):
    gradient = torch.from_numpy(dense_gradient(size))
    with partner("rpc_server", "Dense", size) as meeting, joined(1, meeting):
        serve_timer(lambda: rpc.rpc_sync("0", call, ("step", gradient)))


def rpc_sparse():
    batches, gradient = sparse_batches()

    def step():
        keys = torch.from_numpy(next(batches))
        rpc.rpc_sync("0", call, ("lookup", keys))
        rpc.rpc_sync("0", call, ("push", keys, torch.from_numpy(gradient)))

    with partner("rpc_server", "Sparse", ROWS) as meeting, joined(1, meeting):
        serve_timer(step)


def gloo_server(size, meeting):
    dist.init_process_group("gloo", meeting, rank=0, world_size=2)
    model, gradient = Dense(size), torch.zeros(int(size))
    with contextlib.suppress(RuntimeError):  # The worker has gone.
        while True:
            dist.recv(gradient, 1)
            dist.send(model.step(gradient), 1)


def gloo_dense(size):
    gradient, weights = torch.from_numpy(dense_gradient(size)), torch.zeros(int(size))

    def step():
        arrival = dist.irecv(weights, 0)  # Posted first, which saves Gloo a round trip.
        dist.send(gradient, 0)
        arrival.wait()

    with partner("gloo_server", size) as meeting:
        dist.init_process_group("gloo", meeting, rank=1, world_size=2)
        serve_timer(step)
        dist.destroy_process_group()


def sparse_alone():
    torch.set_num_threads(1)
    table, (batches, gradient) = Sparse(ROWS), sparse_batches()
    serve_timer(lambda: table.push(torch.from_numpy(next(batches)), torch.from_numpy(gradient)))


if __name__ == "__main__":
    run_named(globals())
