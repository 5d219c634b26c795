"""Variables on a gRPC ps task. A graph session goes straight to it, with no coordinator."""

import contextlib
import subprocess
import sys

import tensorflow.compat.v1 as tf
from timing import run_named, serve_timer
from workloads import BATCH, DIM, ROWS, dense_gradient, sparse_batches

ADDRESS = "127.0.0.1:7481"


def serve():
    server = tf.distribute.Server({"ps": [ADDRESS]})
    sys.stdin.read()
    return server


@contextlib.contextmanager
def connect():
    with (
        subprocess.Popen([sys.executable, __file__, "serve"], stdin=subprocess.PIPE),
        tf.Session(f"grpc://{ADDRESS}") as session,
    ):
        session.run(tf.global_variables_initializer())
        yield session


def dense(size):
    values = dense_gradient(size)
    weights, mean, squares = (tf.Variable(tf.zeros(values.shape)) for _ in range(3))
    gradient = tf.placeholder(tf.float32, values.shape)
    update = tf.raw_ops.ResourceApplyAdam(
        var=weights.handle, m=mean.handle, v=squares.handle, beta1_power=0.5, beta2_power=0.5,
        lr=1e-3, beta1=0.9, beta2=0.999, epsilon=1e-8, grad=gradient,
    )  # fmt: skip
    with tf.control_dependencies([update]):
        updated = weights.read_value()
    with connect() as session:
        step = session.make_callable(updated, [gradient])
        serve_timer(lambda: step(values))


def sparse():
    batches, values = sparse_batches()
    weights, sums = (tf.Variable(tf.fill([ROWS, DIM], 0.1)) for _ in range(2))
    keys, gradient = tf.placeholder(tf.int64, [BATCH]), tf.placeholder(tf.float32, [BATCH, DIM])
    update = tf.raw_ops.ResourceSparseApplyAdagradV2(
        var=weights.handle, accum=sums.handle, lr=0.01, epsilon=1e-8, grad=gradient, indices=keys
    )
    rows = tf.gather(weights, keys)
    with connect() as session:
        lookup = session.make_callable(rows, [keys])
        push = session.make_callable(update, [keys, gradient])
        serve_timer(lambda: (lookup(batch := next(batches)), push(batch, values)))


if __name__ == "__main__":
    tf.disable_eager_execution()
    run_named(globals())
