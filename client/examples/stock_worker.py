"""A worker made of stock grpcio and the .proto files. It fits a line, and never loses a step.

Needs grpcio-tools, and the directory that holds gradserve/v1/*.proto on PYTHONPATH. An installed
gradserve package provides that.
"""

import argparse
import random
import uuid
from typing import Any

import grpc

messages = grpc.protos("gradserve/v1/calls.proto")
services = grpc.services("gradserve/v1/service.proto")


def call(method: Any, request: Any) -> Any:
    """Sends the same request until it is answered. The server applies it once."""
    for _ in range(10):
        try:
            return method(request, timeout=15, wait_for_ready=True)
        except grpc.RpcError as error:
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
                raise
    raise ConnectionError("the server stayed away")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--server", default="127.0.0.1:7470")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    stub = services.ParameterServiceStub(grpc.insecure_channel(arguments.server))

    opening = messages.OpenRequest(
        session="line",
        worker=uuid.uuid4().hex,
        settings={"optimizer": {"adagrad": {"lr": 1}}},
        tensors=[{"name": "line", "shape": [2], "zeros": True}],
    )
    identity = call(stub.Open, opening).identity
    snapshot = call(stub.Pull, messages.PullRequest(session="line")).snapshot

    samples = random.Random(0)
    for _ in range(arguments.steps):
        slope, intercept = snapshot.tensors[0].values
        x = samples.gauss(0, 1)
        error = slope * x + intercept - (3 * x - 1)
        identity.sequence += 1
        step = messages.StepRequest(
            session="line",
            identity=identity,
            gradients=[{"name": "line", "values": [error * x, error]}],
        )
        snapshot = call(stub.Step, step).snapshot
        if snapshot.step % 100 == 0:
            print(f"step {snapshot.step}", flush=True)

    call(stub.Close, messages.CloseRequest(session="line", identity=identity))
    print("y = {:.3f} x {:+.3f}".format(*snapshot.tensors[0].values))


if __name__ == "__main__":
    main()
