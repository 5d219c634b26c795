import math

import pytest
from grpc import StatusCode

ADAM = {"optimizer": {"adam": {"lr": 0.5}}}
W = {"name": "w", "shape": [2, 2], "values": [1, 2, 3, 4]}


def reason(error):
    return dict(error.trailing_metadata())["gradserve-reason"]


def test_a_step_returns_the_updated_parameters_and_accumulators(stock):
    assert stock.call("Open", session="demo", settings=ADAM, tensors=[W]).created
    reply = stock.call("Step", session="demo", gradients=[W], reply={"accumulators": True})
    values = {tensor.accumulator: list(tensor.values) for tensor in reply.snapshot.tensors}
    assert values == {
        "": pytest.approx([0.5, 1.5, 2.5, 3.5]),
        "exp_avg": pytest.approx([0.1, 0.2, 0.3, 0.4]),
        "exp_avg_sq": pytest.approx([0.001, 0.004, 0.009, 0.016]),
    }
    assert reply.snapshot.version == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"gradients": [W | {"name": "v"}]}, 'no tensor "v"; it has "b", "w"'),
        ({"gradients": [W | {"shape": [4]}]}, 'gradient "w" has shape [4]; expected [2, 2]'),
        ({"gradients": [W | {"values": [1]}]}, 'gradient "w" has 1 values; expected 4'),
        ({"gradients": [W | {"values": [1] * 5}]}, 'gradient "w" has 5 values; expected 4'),
        ({"gradients": [W | {"values": [0, math.nan, 0, 0]}]}, '"w" holds nan at index 1'),
        ({"gradients": [W | {"values": [0, 0, 0, -math.inf]}]}, '"w" holds -inf at index 3'),
        ({"gradients": [W | {"values": [2e15, 0, 0, 0]}]}, "holds 2e+15 at index 0; expected a"),
        ({"gradients": [W, W]}, 'gradient "w" is listed twice'),
        ({"gradients": [{"name": "w", "zeros": True}]}, "expected values"),
        ({"reply": {"names": ["v"]}}, 'no tensor "v"'),
        ({"set": {"optimizer": {"sgd": {"lr": -1}}}}, "lr is -1; expected a number in [0, "),
        ({"set": {"groups": {"typo": {"sgd": {}}}}}, 'no group "typo"'),
        ({"identity": {"sequence": 1}}, "expected a worker id"),
    ],
)
def test_a_bad_step_names_its_cause_and_changes_nothing(stock, fields, message):
    stock.create(b=[1], w=[2, 2])
    before = stock.info()
    fields = {"set": {"optimizer": {"sgd": {"lr": 7}}}} | fields
    fields["gradients"] = [{"name": "b", "values": [1]}, *fields.get("gradients", [])]
    error = stock.refusal("Step", session="demo", **fields)
    assert error.code() == StatusCode.INVALID_ARGUMENT
    assert error.details().startswith('session "demo": ')
    assert message in error.details()
    assert stock.info() == before
    assert stock.values() == {"b": [0], "w": [0] * 4}


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"session": ""}, "session name"),
        ({"session": "a\nb"}, r'"a\nb"; expected 1 to 128 bytes'),
        ({"session": "é" * 5000}, "expected 1 to 128 bytes"),
        ({"tensors": [W, W]}, "listed twice"),
        ({"tensors": [W | {"name": "\x1b[2J"}]}, r"\x1b[2J"),
        ({"tensors": [W | {"shape": [-2, -2]}]}, "no negative dimension"),
        ({"tensors": [W | {"shape": [2**32, 2**32]}]}, "at most 2^40 values"),
        ({"tensors": [{"name": "w", "shape": [2**40], "zeros": True}]}, "raise --max-memory"),
        ({"tensors": [W | {"values": []}]}, 'tensor "w" has 0 values; expected 4'),
        ({"tensors": [W | {"values": [math.inf] * 4}]}, "holds inf"),
        ({"tensors": [W | {"group": "other"}]}, 'tensor "w": the settings have no group "other"'),
        ({"settings": {"optimizer": {}}}, "names no rule"),
        ({"settings": {"optimizer": {"adam": {"eps": 0}}}}, "eps is 0"),
    ],
)
def test_a_bad_open_creates_nothing(stock, fields, message):
    request = {"session": "demo", "settings": ADAM, "tensors": [W]} | fields
    assert message in stock.refusal("Open", **request).details()
    assert not stock.call("List").sessions


def test_joining_says_which_settings_and_shapes_differ(stock):
    stock.call("Open", session="demo", settings=ADAM, tensors=[W, {"name": "b", "values": [0]}])
    error = stock.refusal(
        "Open",
        session="demo",
        settings={"optimizer": {"adam": {"lr": 0.1, "amsgrad": True}}},
        tensors=[W | {"shape": [4]}, W | {"name": "v"}],
    )
    assert reason(error) == "REASON_MISMATCH"
    differences, advice = error.details().split(". ", 1)
    assert "another session name" in advice
    assert differences.split("; ") == [
        'session "demo": cannot join: lr of the optimizer is 0.1, but the session has 0.5',
        "amsgrad of the optimizer is true, but the session has false",
        'tensor "w" has shape [4], but the session has [2, 2]',
        'tensor "v" is not in the session',
        'the session also has tensor "b"',
    ]


def test_a_worker_rejoins_after_the_rate_has_changed_and_tensors_were_added(stock):
    stock.call("Open", session="demo", settings=ADAM, tensors=[W])
    change = {"optimizer": {"adam": {"lr": 0.1}}}
    stock.call("Edit", session="demo", set=change, add=[W | {"name": "later"}])
    joined = stock.call("Open", session="demo", settings=ADAM, tensors=[W])
    assert not joined.created
    assert joined.info.settings.optimizer.adam.lr == 0.1


def test_a_change_that_is_sent_again_is_applied_once(stock):
    request = {"session": "demo", "settings": ADAM, "tensors": [W], "if_exists": "IF_EXISTS_ERROR"}
    identity = stock.call("Open", worker="me", **request).identity
    assert stock.call("Open", worker="me", **request).created
    assert stock.refusal("Open", worker="you", **request).code() == StatusCode.ALREADY_EXISTS

    step = {"session": "demo", "identity": identity, "gradients": [W]}
    identity.sequence = 2
    first, again = stock.call("Step", **step), stock.call("Step", **step)
    assert (first.outcome, again.outcome) == (1, 2)
    assert again.snapshot == first.snapshot
    identity.sequence = 1
    assert "expected at least 2" in stock.refusal("Step", **step).details()
    stock.call("Close", session="demo", identity=identity)
    identity.sequence = 3
    assert reason(stock.refusal("Step", **step)) == "REASON_UNKNOWN_WORKER"
    assert stock.info().version == 1


def test_an_edit_is_whole_and_checks_accumulators(stock):
    stock.call("Open", session="demo", settings=ADAM, tensors=[W])
    negative = W | {"accumulator": "exp_avg_sq", "values": [1, 1, -1, 1]}
    error = stock.refusal("Edit", session="demo", load=[W | {"values": [9] * 4}, negative])
    assert 'exp_avg_sq: tensor "w" holds -1 at index 2' in error.details()
    unknown = stock.refusal("Edit", session="demo", load=[W | {"accumulator": "m"}])
    assert "it has exp_avg, exp_avg_sq" in unknown.details()
    other_rule = stock.refusal("Edit", session="demo", set={"optimizer": {"sgd": {}}})
    assert "is adam and cannot become sgd" in other_rule.details()
    assert stock.values() == {"w": [1, 2, 3, 4]}


def test_momentum_can_be_turned_on_in_a_running_session(stock):
    stock.create(w=[1])
    step = {"session": "demo", "gradients": [{"name": "w", "values": [1]}]}
    stock.call("Step", **step)
    stock.call("Step", **step, set={"optimizer": {"sgd": {"momentum": 0.5}}})
    stock.call("Step", **step)
    assert stock.values() == {"w": [-3.5]}


def test_divergence_is_reported_until_parameters_are_loaded(stock):
    stock.create(w=[1])
    step = {"session": "demo", "gradients": [{"name": "w", "values": [2.0**49]}]}
    assert [stock.call("Step", **step).diverged for _ in range(3)] == [False, True, True]
    assert stock.values() == {"w": [-(2.0**50)]}
    assert not stock.call("Edit", session="demo", load=[{"name": "w", "zeros": True}]).info.diverged


def test_a_reply_too_large_for_one_message_is_refused_before_the_step(stock):
    stock.create(small=[1], large=[17 << 20])
    error = stock.refusal("Step", session="demo", gradients=[{"name": "small", "values": [1]}])
    assert "use the Exchange stream" in error.details()
    assert stock.info().version == 0


def test_listing_is_paged(stock):
    names = [f"s{i:02}" for i in range(7)]
    for name in reversed(names):
        stock.create(name, w=[1])
    pages = [stock.call("List", page_size=3)]
    while token := pages[-1].next_page_token:
        pages.append(stock.call("List", page_size=3, page_token=token))
    assert [[s.name for s in page.sessions] for page in pages] == [names[:3], names[3:6], names[6:]]


def test_rows_go_to_a_table_and_come_back_in_one_call(stock):
    settings = {"optimizer": {"sgd": {"lr": 1}}}
    stock.call("Open", session="demo", settings=settings, tables=[{"name": "t", "dim": 2}])
    rows = {"name": "t", "keys": [2**64 - 1], "values": [1, 2]}
    reply = {"lookups": [{"name": "t", "keys": [5, 2**64 - 1]}]}
    [found] = stock.call("Step", session="demo", rows=[rows], reply=reply).snapshot.rows
    assert (found.values, found.found) == ([0, 0, -1, -2], b"\0\1")
    for bad in ([rows | {"values": [1]}], [rows | {"values": [1, 2, 3]}], [rows, rows]):
        assert stock.refusal("Step", session="demo", rows=bad).code() == StatusCode.INVALID_ARGUMENT
    assert stock.info().version == 1


def test_an_option_that_went_with_its_mode_stays_gone_after_a_restart(server, connect):
    stock, quorum = connect(server), {"sync": {"workers": 4, "quorum": 3}}
    settings = {"optimizer": {"sgd": {}}, "mode": quorum}
    stock.call("Open", session="demo", settings=settings, role="ROLE_READER")
    for mode in ({"asynchronous": {}}, {"sync": {"workers": 2}}):
        stock.call("Edit", session="demo", set={"mode": mode})
    stock.call("Checkpoint", session="demo")
    before = stock.info().settings
    server.crash_and_restart()
    assert connect(server).info().settings == before
