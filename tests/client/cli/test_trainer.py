"""What gradserve train learns, and what predict makes of it."""

import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support.processes import BIN, run, snippets
from support.trainer import gradserve, predict, train, write_libsvm

DATASETS = os.environ.get("GRADSERVE_DATASETS")


def unscaled(random, rows):
    """Columns as they come: tiny, huge, far from zero, or mostly zero. Also standardised."""
    x = random.standard_normal((rows, 6))
    x[:, 5] = np.where(random.random(rows) < 0.2, 1 + abs(x[:, 5]), 0)
    return x * [1e-6, 1e5, 3, 1, 20, 3e4] + [0, 0, 1.7e9, -50, 100, 0], (x - x.mean(0)) / x.std(0)


def fit_logistic(x, y, l2=0.0):
    """By Newton's method. The last weight is the bias."""
    x = np.c_[x, np.ones(len(x))]
    w, penalty = np.zeros(x.shape[1]), np.r_[np.full(x.shape[1] - 1, l2), 0]
    for _ in range(20):
        p = 1 / (1 + np.exp(-x @ w))
        hessian = (x.T * p * (1 - p)) @ x / len(x) + np.diag(penalty)
        w -= np.linalg.solve(hessian, x.T @ (p - y) / len(x) + penalty * w)
    return w


def split(directory, labels, matrix, rows):
    test = write_libsvm(directory / "test", labels[rows:], matrix[rows:])
    return write_libsvm(directory / "train", labels[:rows], matrix[:rows]), "--test", test


@pytest.fixture
def binary(tmp_path):
    """The arguments for a problem sorted by label, and logistic regression's accuracy on it."""
    random = np.random.default_rng(0)
    raw, standard = unscaled(random, 4000)
    y = (standard @ [1, -2, 2, 1, 0, 2] + random.logistic(size=4000) > 0.5).astype(int)
    w = fit_logistic(standard[:3000], y[:3000])
    accuracy = np.mean((standard[3000:] @ w[:-1] + w[-1] > 0) == y[3000:])
    order = np.r_[np.argsort(y[:3000]), 3000:4000]
    return split(tmp_path, y[order], raw[order], 3000), accuracy


@pytest.mark.parametrize(
    "flags", [(), ("--workers", 3), ("--batch", 1), ("--memory", "32K"), ("--l2", 1e-4)], ids=str
)
def test_unscaled_sorted_rows_score_as_standardised_logistic_regression(binary, flags):
    arguments, accuracy = binary
    report = train(*arguments, *flags)
    assert (report["task"], report["train_rows"], report["test_rows"]) == ("binary", 3000, 1000)
    assert report["test_accuracy"] > accuracy - 0.01


def test_optimizers_are_compared_in_one_table(binary):
    arguments, accuracy = binary
    names = ["sgd", "adagrad", "rmsprop", "adam", "adamw", "adadelta", "lion", "ftrl", "rowadagrad"]
    table = gradserve("train", *arguments, "--optimizer", ",".join(names)).stdout.splitlines()
    assert [row.split()[0] for row in table[2:]] == names
    assert min(float(row.split()[-1].rstrip("%")) for row in table[2:]) > 100 * accuracy - 2


def test_predict_gives_what_train_tested(binary, tmp_path):
    arguments, _ = binary
    report = train(*arguments, "--model", tmp_path / "model")
    labels = [line.split()[0] for line in arguments[2].read_text().splitlines()]
    rows = [json.loads(row) for row in predict(tmp_path / "model", arguments[2], "--json")]
    right = np.array([row["label"] for row in rows]) == labels
    chances = np.array([row["probability"] for row in rows])
    assert right.mean() == report["test_accuracy"]
    loss = -np.log(np.where(right, chances, 1 - chances)).mean()
    assert loss == pytest.approx(report["test_loss"], rel=1e-4)


def test_regression_reaches_the_noise_in_the_labels_units(tmp_path):
    random = np.random.default_rng(1)
    raw, standard = unscaled(random, 3000)
    y = 1e7 + 1000 * standard @ [1, -2, 2, 1, 0, 2] + 100 * random.standard_normal(3000)
    arguments = split(tmp_path, y, raw, 2000)
    report = train(*arguments, "--model", tmp_path / "model")
    assert report["task"] == "regression" and report["test_rmse"] < 105
    predicted = np.array(predict(tmp_path / "model", arguments[2]), float)
    assert np.sqrt(np.mean((predicted - y[2000:]) ** 2)) == pytest.approx(report["test_rmse"], 1e-3)
    diverged = gradserve("train", *arguments, "--optimizer", "sgd", "--lr", 100)
    assert diverged.returncode == 1 and "diverged; try an --lr below 100" in diverged.stderr


@pytest.fixture
def flags_of_unequal_frequency():
    random = np.random.default_rng(2)
    x = (random.random((4000, 30)) < np.geomspace(0.4, 0.01, 30)).astype(int)
    return x, (x[:, ::6] @ [2, -3, 3, -4, 4] + random.logistic(size=4000) > 0).astype(int)


def weights_of(path):
    saved = load_file(path)
    by_key = dict(zip(saved["weights/keys"], saved["weights/values"][:, 0], strict=True))
    return np.array([by_key[key] for key in [*range(1, 31), -1]])


def test_l2_reaches_the_minimum_of_its_objective(tmp_path, flags_of_unequal_frequency):
    x, y = flags_of_unequal_frequency
    file = write_libsvm(tmp_path / "rows", y, x)
    train(file, "--holdout", 0, "--l2", 0.01, "--passes", 20, "--model", tmp_path / "model")
    np.testing.assert_allclose(weights_of(tmp_path / "model"), fit_logistic(x, y, 0.01), atol=0.02)


def test_l1_reaches_the_minimum_of_its_objective_with_exact_zeros(
    tmp_path, flags_of_unequal_frequency
):
    x, y = flags_of_unequal_frequency
    file = write_libsvm(tmp_path / "rows", y, x)
    flags = ("--holdout", 0, "--l1", 0.006, "--passes", 100, "--model", tmp_path / "model")
    report = train(file, *flags)
    x, best = np.c_[x, np.ones(len(x))], np.zeros(31)
    for _ in range(3000):  # Proximal gradient descent.
        best -= 2 * x.T @ (1 / (1 + np.exp(-x @ best)) - y) / len(x)
        best -= best.clip(-2 * 0.006, 2 * 0.006)
    weights = weights_of(tmp_path / "model")
    np.testing.assert_allclose(weights, best, atol=0.1)
    assert np.array_equal(weights[:30] != 0, best[:30] != 0)
    assert (report["optimizer"], report["nonzero_weights"]) == ("ftrl", np.count_nonzero(best[:30]))


def test_trainers_share_a_session_though_each_has_other_scales_and_classes(server, tmp_path):
    random = np.random.default_rng(3)
    raw, standard = unscaled(random, 4000)
    y = standard[:, [0, 2, 5]].argmax(1)
    shard = np.where(y == 2, 0, raw[:, 1] > 0)
    files = [write_libsvm(tmp_path / f"{i}", y[shard == i], raw[shard == i]) for i in range(2)]
    shared = ("--server", server.address, "--classes", "0,1,2", "--holdout", 0)
    with ThreadPoolExecutor() as pool:
        reports = [*pool.map(lambda file: train(file, *shared), files[::-1])]
    assert int(json.loads(server.cli("show", "train", "--json").stdout)["step"]) == sum(
        report["steps"] for report in reports
    )
    everything = write_libsvm(tmp_path / "all", y, raw)
    train(everything, *shared)
    server.cli("export", "train", tmp_path / "model").check_returncode()
    assert np.mean(np.array(predict(tmp_path / "model", everything), int) == y) > 0.93

    stranger = gradserve("train", write_libsvm(tmp_path / "x", [7], [[1]]), *shared)
    assert 'x:1: the label "7" is not one of the model\'s classes' in stranger.stderr
    other_rule = gradserve("train", everything, *shared, "--optimizer", "adam")
    assert other_rule.returncode == 1 and "adagrad" in other_rule.stderr


@pytest.mark.parametrize(
    ("labels", "flags", "task"),
    [
        (["+1", "-1", "1.0"], (), "binary"),
        (range(30), (), "multi-class"),
        (range(1990, 2020), (), "regression"),
        ([0.5, 1, 1.5], (), "regression"),
        ([1, 2, 3], ("--task", "regression"), "regression"),
        ([0.5, 1, 1.5], ("--task", "classification"), "multi-class"),
    ],
)
def test_the_task_follows_the_labels_unless_it_is_given(tmp_path, labels, flags, task):
    file = write_libsvm(tmp_path / "rows", [*labels] * 10, [[1]] * len(labels) * 10)
    assert train(file, "--passes", 1, *flags)["task"] == task


def test_a_model_is_not_written_over_its_data_and_other_files_are_not_models(server, tmp_path):
    file = write_libsvm(tmp_path / "rows", [0, 1], [[1], [2]])
    assert "would overwrite" in gradserve("train", file, "--model", file).stderr
    server.cli("create", "train", "--tensor", "w=1", "--optimizer", "sgd").check_returncode()
    server.cli("export", "train", tmp_path / "other").check_returncode()
    for result in (gradserve("predict", tmp_path / "other", file), server.cli("train", file)):
        assert "not a model that gradserve train made" in result.stderr


def test_the_commands_in_the_docs_run(tmp_path):
    path = {"PATH": f"{BIN}:{os.environ['PATH']}"}
    result = run("bash", "-ec", snippets("docs/trainer.md", "sh")[0], cwd=tmp_path, env=path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.endswith("good\n")


@pytest.mark.slow
@pytest.mark.skipif(not DATASETS, reason="needs public data in GRADSERVE_DATASETS")
@pytest.mark.parametrize(
    ("file", "test", "accuracy"),
    [
        ("libsvm/a9a", "libsvm/a9a.t", 0.847),
        ("libsvm/dna.scale", "libsvm/dna.scale.t", 0.94),
        ("text/banking77/train.csv", "text/banking77/test.csv", 0.885),
    ],
)
def test_the_defaults_suit_public_data(file, test, accuracy):
    assert train(Path(DATASETS, file), "--test", Path(DATASETS, test))["test_accuracy"] >= accuracy
