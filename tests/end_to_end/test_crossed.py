"""Every rule, kind of data, mode, durability, number of shards and wire, through a kill and a stop.

Each combination follows a model in NumPy, or is refused by name when it is opened.
"""

import collections
import copy
import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.processes import addresses

gs = pytest.importorskip("gradserve")
from support.formulas import FORMULAS, bfloat16, int8  # noqa: E402

ROWS, WIDTH = 6, 128
KEYS = np.arange(ROWS)


class Case:
    """A session, its workers, and what the docs say that it must hold."""

    def __init__(self, seed, mode, shards, rule, data, durability, wire):
        self.name = f"{type(rule).__name__} {data} {durability} {wire}"
        self.random = np.random.default_rng(seed)
        self.rule, self.sparse, self.mode, self.shards = rule, data == "sparse", mode, shards
        self.clip_norm = 10 if self.random.random() < 0.3 else 0
        self.options = {"mode": mode, "durability": durability, "wire": wire}
        self.wire = "float32" if rule == gs.Assign() else wire
        self.weights, self.state = np.zeros((ROWS, WIDTH)), np.zeros((ROWS, 2, WIDTH))
        self.counts, self.steps = np.zeros(ROWS), 0
        self.workers, self.owed = [], collections.defaultdict(lambda: np.float32(0))

    def refusal(self):
        if self.shards > 1 and isinstance(self.mode, gs.Sync) and self.clip_norm:
            return "shards, Sync mode and clip_norm"
        return (
            "a rule that is for tables"
            if type(self.rule) is gs.RowAdaGrad and not self.sparse
            else None
        )

    def open(self, client):
        data = (
            {"tables": {"x": gs.Table(WIDTH)}} if self.sparse else {"params": {"x": self.weights}}
        )
        for _ in range(1 if self.mode == gs.Solo() else 2):
            options = self.options | data | {"clip_norm": self.clip_norm}
            self.workers.append(client.open(self.name, optimizer=self.rule, **options))

    def push(self, worker, weight):
        """Returns the step under way, and each row's gradient as the server gets it."""
        keys = self.random.integers(ROWS, size=4) if self.sparse else KEYS
        values = meant = sent = self.random.standard_normal((len(keys), WIDTH), "f4")
        if self.wire == "int8" and not self.sparse:
            sent = int8(meant := values + self.owed[worker])
            self.owed[worker] = meant - sent
        elif self.wire != "float32":
            sent = bfloat16(values)
        self.unrounded_norm = np.linalg.norm([meant[keys == key].sum(axis=0) for key in {*keys}])
        worker.pull()
        gradients = {"x": gs.Rows(keys, values) if self.sparse else values}
        step = worker.submit(gradients, weight=weight, lookup={"x": KEYS} if self.sparse else None)
        return step, {key: sent[keys == key].sum(axis=0, dtype="f8") for key in keys}

    def apply(self, pushes, weights):
        assigns, mean = self.rule == gs.Assign(), {}
        for key in set().union(*pushes):
            having = [
                (push[key], w) for push, w in zip(pushes, weights, strict=True) if key in push
            ]
            total = sum(w for _, w in having) if assigns else sum(weights)
            mean[key] = sum(row * w for row, w in having) / total
        norm = self.unrounded_norm if self.shards > 1 else np.linalg.norm([*mean.values()])
        scale = min(1, self.clip_norm / norm) if self.clip_norm and not assigns else 1
        for key, gradient in mean.items():
            self.counts[key] += 1
            arguments = (scale * gradient, self.weights[key], self.state[key], self.counts[key])
            self.weights[key] = FORMULAS[self.rule](self.rule, *arguments)
        self.steps += 1

    def step(self):
        together = isinstance(self.mode, gs.Sync)
        for group in [self.workers] if together else [[worker] for worker in self.workers]:
            weights = self.random.integers(1, 9, len(group))
            steps, pushes = zip(*map(self.push, group, weights), strict=True)
            self.apply(pushes, weights)
            for step in steps:
                self.check(step.result(60)["x"], 0 if self.wire == "float32" else 2**-8)
        self.check(self.workers[0].lookup("x", KEYS), 0)
        assert self.workers[0].global_step == self.steps, self.name

    def check(self, values, rounding):
        assert_allclose(values, self.weights, rtol=rounding + 1e-5, atol=1e-5, err_msg=self.name)

    def save(self):
        self.workers[0].checkpoint()
        self.saved = copy.deepcopy((self.weights, self.state, self.counts, self.steps))

    def follow_a_kill(self):
        if self.options["durability"] != "checkpoint":
            return
        self.weights, self.state, self.counts, self.steps = self.saved
        self.owed.clear()
        for worker in self.workers:
            with pytest.raises(gs.WentBackError):
                worker.pull()


@pytest.mark.parametrize("shards", [1, 2])
@pytest.mark.parametrize("mode", [gs.Async(), gs.Solo(), gs.Stale(1), gs.Sync(2)], ids=repr)
def test_each_combination_works_or_is_refused_by_name(start_server, mode, shards):
    servers = [start_server("--lease=600") for _ in range(shards)]
    client, cases = gs.connect(addresses(servers)), []
    choices = (
        FORMULAS,
        ("dense", "sparse"),
        ("log", "fsync", "checkpoint"),
        ("float32", "bfloat16", "int8"),
    )
    for seed, choice in enumerate(itertools.product(*choices)):
        case = Case([seed, shards], mode, shards, *choice)
        if refusal := case.refusal():
            with pytest.raises(gs.InvalidArgumentError, match=refusal):
                case.open(client)
        else:
            case.open(client)
            cases.append(case)

    def each(*actions):
        for action, case in itertools.product(actions, cases):
            action(case)

    each(Case.step, Case.save, Case.step)
    for server in servers:
        server.crash_and_restart()
    each(Case.follow_a_kill, Case.step)
    servers[-1].stop()
    servers[-1].start()
    each(Case.step)
    for case in cases:
        for worker in case.workers:
            worker.close()
