"""Runs gradserve train and predict, and makes files for them."""

import json

import numpy as np
from support.processes import BIN, run


def gradserve(*arguments, **options):
    return run(BIN / "gradserve", *map(str, arguments), **options)


def train(*arguments, **options):
    """The report, without its timings."""
    result = gradserve("train", "--json", *arguments, **options)
    assert result.returncode == 0, result.stderr
    timeless = lambda fields: {k: v for k, v in fields.items() if k != "seconds"}  # noqa: E731
    return json.loads(result.stdout, object_hook=timeless)


def predict(*arguments):
    result = gradserve("predict", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def write_libsvm(path, labels, matrix):
    with path.open("w") as file:
        for label, row in zip(labels, np.asarray(matrix).tolist(), strict=True):
            print(label, *(f"{i + 1}:{x!r}" for i, x in enumerate(row) if x), file=file)
    return path


def reviews(count=120):
    """Texts and labels."""
    random = np.random.default_rng(0)
    moods = {"good": ["great", "superb", "schön"], "bad": ["awful", "dull", "übel"]}
    fillers = ["film", "plot, too", 'the "cast"', "score; all", "it's"]
    return [
        (" ".join([*random.choice(fillers, 2), random.choice(moods[label]), str(i)]), label)
        for i, label in enumerate(random.choice([*moods], count).tolist())
    ]
