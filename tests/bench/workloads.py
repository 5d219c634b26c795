"""What gradserve and its peers are each given to do."""

import itertools

import numpy as np

ROWS, DIM, BATCH = 2_000_000, 64, 4096


def dense_gradient(size):
    return np.random.default_rng(0).standard_normal(int(size), "f4")


def sparse_batches():
    """Endless keys, and the gradient of their rows."""
    random = np.random.default_rng()
    keys = itertools.cycle(random.integers(ROWS, size=(1000, BATCH)))
    return keys, random.standard_normal((BATCH, DIM), "f4")
