"""A Ray actor on the same host, so that arrays travel through shared memory."""

import os
import sys
import tempfile
import warnings

import ray
from timing import run_named, serve_timer
from workloads import dense_gradient


@ray.remote
class Server:
    def __init__(self, size):
        import torch
        from peer_pytorch import Dense

        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        self.model, self.wrap = Dense(size), torch.from_numpy

    def step(self, gradient):
        return self.model.step(self.wrap(gradient)).numpy()


def dense(size):
    gradient = dense_gradient(size)
    with tempfile.TemporaryDirectory() as directory:
        os.environ["HOME"] = directory  # It saves a token there.
        ray.init(
            address="local", include_dashboard=False, log_to_driver=False, logging_level="error",
            object_store_memory=2 << 30, _node_ip_address="127.0.0.1", _temp_dir=directory,
            runtime_env={"env_vars": {"PYTHONPATH": sys.path[0]}},
        )  # fmt: skip
        server = Server.remote(size)
        serve_timer(lambda: ray.get(server.step.remote(gradient)))
        ray.shutdown()


if __name__ == "__main__":
    run_named(globals())
