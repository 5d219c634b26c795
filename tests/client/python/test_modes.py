"""Several workers on one session, from NumPy."""

import math
import signal

import numpy as np
import pytest
from support.processes import python, wait_until

import gradserve as gs


def join(client, mode, count, **options):
    params = {"w": [0.0], "v": [0.0]}
    return [client.open("demo", params, gs.SGD(lr=1), mode=mode, **options) for _ in range(count)]


def awaited(client):
    return client.info("demo").awaited


def test_a_round_is_the_weighted_mean_and_a_missing_tensor_counts_as_zero(client):
    one, two = join(client, gs.Sync(2), 2)
    client.open("demo", role="reader")
    waiting = one.submit({"w": [4], "v": [4]}, weight=1, loss=4)
    params = two.step({"w": [8]}, weight=3, loss=8)
    assert (params["w"], params["v"], client.info("demo").loss) == (-7, -1, 7)
    assert waiting.result() == params


def test_too_few_workers_is_an_error_that_counts_them(client):
    [alone] = join(client, gs.Sync(3, timeout=0.1), 1)
    with pytest.raises(gs.TimedOutError, match="3 workers, but only 1 joined"):
        alone.step({"w": [1]})


def test_a_late_gradient_is_dropped_counted_and_answered(client):
    quick, slow = join(client, gs.Sync(2, quorum=1), 2)
    quick.step({"w": [1]})
    assert slow.step({"w": [100]})["w"] == -1
    assert slow.dropped and client.info("demo").dropped == 1


@pytest.mark.parametrize("mode", [gs.Sync(2, timeout=0.1), gs.Stale(0, timeout=0.1)])
def test_a_hung_worker_is_named_and_left_behind(client, caplog, mode):
    busy, hung = join(client, mode, 2)
    assert busy.step({"w": [1]})["w"] == -1
    assert hung.worker in caplog.text


@pytest.mark.parametrize("mode", [gs.Sync(2), gs.Stale(0)])
@pytest.mark.parametrize("how", ["refused", "refused by the client", "skipped", "closed"])
def test_a_worker_with_no_gradient_does_not_stall_the_others(client, mode, how):
    one, two = join(client, mode, 2)
    waiting = one.submit({"w": [1]})
    wait_until(lambda: awaited(client) == [two.worker])
    if how.startswith("refused"):
        with pytest.raises(gs.InvalidArgumentError):
            two.step({"w": [math.nan] if how == "refused" else [1, 2]})
    else:
        two.skip() if how == "skipped" else two.close()
    assert waiting.result(60)["w"] == -1


def test_a_stale_worker_waits_only_past_its_slack(client):
    quick, slow = join(client, gs.Stale(2), 2)
    for _ in range(2):
        quick.step({"w": [1]})
    waiting = quick.submit({"w": [1]})
    wait_until(lambda: awaited(client) == [slow.worker])
    assert not waiting.done()
    slow.step({"w": [1]})
    assert waiting.result(60)["w"] == -4


def test_async_drops_what_is_too_stale_and_says_so(client):
    quick, slow = join(client, gs.Async(max_staleness=1), 2)
    for _ in range(2):
        quick.step({"w": [1]})
    assert slow.step({"w": [100]})["w"] == -2 and slow.dropped
    assert slow.step({"w": [1]})["w"] == -3 and not slow.dropped


IDLE_WORKER = """
import sys, gradserve as gs
session = gs.connect(sys.argv[1]).open("demo")
print(session.worker)
for line in sys.stdin:
    print(session.step({"w": [3]})["w"][0], session.dropped)
"""


def test_a_long_step_is_not_a_death_but_a_frozen_process_is(start_server):
    server = start_server("--lease=1")
    client = gs.connect(server.address)
    [here] = join(client, gs.Sync(3), 1)
    with (
        python("-c", IDLE_WORKER, server.address) as slow,
        python("-c", IDLE_WORKER, server.address) as frozen,
    ):
        slow_id, _ = slow.stdout.readline().strip(), frozen.stdout.readline()
        waiting = here.submit({"w": [1]})
        wait_until(lambda: len(awaited(client)) == 2)
        server.crash_and_restart()
        wait_until(lambda: len(awaited(client)) == 2)
        frozen.send_signal(signal.SIGSTOP)
        # A whole lease passes before the frozen one is given up.
        wait_until(lambda: awaited(client) == [slow_id])
        print(file=slow.stdin, flush=True)
        assert waiting.result(60)["w"] == -2

        frozen.send_signal(signal.SIGCONT)
        print(file=frozen.stdin, flush=True)
        assert frozen.stdout.readline() == "-2.0 True\n"


@pytest.mark.parametrize(
    ("schedule", "factor"),
    [
        (gs.Schedule(warmup_steps=4), lambda t: min(1, (t + 1) / 4)),
        (gs.Schedule(decay_every=3, decay_factor=0.5), lambda t: 0.5 ** (t // 3)),
        (gs.Schedule(inverse_time=0.5), lambda t: 1 / (1 + t / 2)),
        (gs.Schedule(cosine_steps=8), lambda t: (1 + math.cos(math.pi * min(t, 8) / 8)) / 2),
    ],
)
def test_a_schedule_goes_by_the_global_step_whoever_pushes(server, client, schedule, factor):
    positions = [0]
    for step in range(10):
        [worker] = join(client, gs.Sync(1), 1, schedule=schedule)
        with worker:
            positions.append(worker.step({"w": [-1]})["w"][0])
        if step == 5:
            server.crash_and_restart()
    np.testing.assert_allclose(np.diff(positions), [factor(t) for t in range(10)], atol=1e-6)


def test_clipping_is_of_the_rounds_mean_and_can_be_changed_live(server, client):
    one, two = join(client, gs.Sync(2), 2, clip_norm=1)

    def take_round():
        one.submit({"w": [106], "v": [8]})
        params = two.step({"w": [-100], "v": [0]})
        return [params["w"][0], params["v"][0]]

    assert take_round() == pytest.approx([-0.6, -0.8])
    server.cli("set", "demo", "clip_norm=10").check_returncode()
    assert take_round() == pytest.approx([-3.6, -4.8])


def test_a_look_at_the_state_does_not_make_an_old_gradient_fresh(client, tmp_path):
    mode = gs.Async(max_staleness=0)
    slow, fast = (client.open("demo", {"w": [0.0]}, gs.Adam(), mode=mode) for _ in range(2))
    fast.step({"w": [1]})
    slow.state()
    slow.export(tmp_path / "file")
    slow.step({"w": [1]})
    assert slow.dropped


def test_a_step_with_a_wrong_output_is_not_waited_for(client):
    mode = gs.Sync(2, timeout=60)
    careless, other = (client.open("demo", {"w": [0.0]}, gs.SGD(), mode=mode) for _ in range(2))
    with pytest.raises(gs.InvalidArgumentError, match="output"):
        careless.step({"w": [1]}, out={"w": np.zeros(2, "f4")})
    assert other.submit({"w": [1]}).result(30)["w"] < 0


def test_a_worker_that_waits_for_the_others_says_so(client, caplog):
    first = client.open("demo", {"w": [0.0]}, gs.SGD(), mode=gs.Sync(2))
    waiting = first.submit({"w": [1]})
    wait_until(lambda: "needs all its workers" in caplog.text)
    client.open("demo").step({"w": [1]})
    assert waiting.result()["w"] < 0


@pytest.mark.slow
def test_many_idle_async_workers_in_one_process_outlast_the_lease(start_server):
    server = start_server("--lease=1")
    client = gs.connect(server.address)
    idle = join(client, gs.Async(), 30)
    for _ in range(3):  # A lease passes before each of these is given up.
        with python("-c", IDLE_WORKER, server.address) as frozen:
            frozen.stdout.readline()
            frozen.send_signal(signal.SIGSTOP)
            wait_until(lambda: client.info("demo").workers == len(idle), timeout=20)
