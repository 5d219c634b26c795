import json
import os
import pty

import pytest
from support.processes import BIN, run, snippets

CREATE = ("create", "demo", "--tensor", "w=784x10", "--tensor", "b=10", "--optimizer", "Adam")


def run_snippet(page, server, **options):
    environment = {"PATH": f"{BIN}:{os.environ['PATH']}", "GRADSERVE_SERVER": server.address}
    return run("bash", "-ec", snippets(page, "sh")[0], env=os.environ | environment, **options)


def test_the_commands_in_the_docs_run(server):
    result = run_snippet("docs/command-line.md", server)
    assert result.returncode == 0, result.stderr
    assert snippets("docs/command-line.md", "text")[0] in result.stdout
    assert json.loads(server.cli("ls", "--json").stdout)["sessions"] == []


def test_the_commands_for_tags_and_files_in_the_docs_run(server, tmp_path):
    result = run_snippet("docs/durability.md", server, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "copy" in server.cli("ls").stdout


def test_create_and_set_reach_the_session(server, stock):
    server.cli(*CREATE, "lr=0.5", "amsgrad=true").check_returncode()
    server.cli("set", "demo", "beta1=0.25").check_returncode()
    shown = json.loads(server.cli("show", "demo", "--json").stdout)
    adam = shown["settings"]["optimizer"]["adam"]
    assert (adam["lr"], adam["amsgrad"], adam["beta1"]) == (0.5, True, 0.25)
    assert [(t.name, t.shape) for t in stock.info().tensors] == [("w", [784, 10]), ("b", [10])]


def test_set_reaches_one_group_or_all_that_have_the_option(server, stock):
    stock.call("Open", session="demo", settings={"groups": {"a": {"sgd": {}}, "b": {"adam": {}}}})
    server.cli("set", "demo", "lr=2", "momentum=0.5").check_returncode()
    server.cli("set", "demo", "lr=3", "--group", "b").check_returncode()
    groups = stock.info().settings.groups
    assert (groups["a"].sgd.lr, groups["a"].sgd.momentum, groups["b"].adam.lr) == (2, 0.5, 3)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("show", "other"), 'session "other": does not exist'),
        (CREATE, "already exists"),
        (("create", "x", "--tensor", "w", "--optimizer", "sgd"), "expected NAME=SHAPE"),
        (("create", "x", "--tensor", "w=1", "--optimizer", "adan"), "expected one of sgd, "),
        (("set", "demo", "rate=1"), 'adam has no option "rate"; it has lr, '),
        (("set", "demo", "lr=fast"), "expected OPTION=VALUE"),
        (("set", "demo", "lr=1", "beta1=1.5"), "beta1 is 1.5; expected a number in [0, 1)"),
        (("set", "demo", "lr=1", "--group", "x"), 'no group "x"'),
        (("set", "demo", "quorum=3"), "quorum is not an option of async mode"),
        (("create", "x", *CREATE[2:], "--mode", "sync"), "workers is not given"),
        (("import", "x", "file", "lr=1"), "a rule's options need an optimizer"),
        (("rm", "demo"), "pass --yes"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(server, arguments, message):
    before = server.cli(*CREATE).stdout
    result = server.cli(*arguments)
    assert result.returncode != 0
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
    assert server.cli("show", "demo").stdout == before


@pytest.mark.parametrize(("answer", "left"), [(b"y\n", 0), (b"\n", 1)])
def test_rm_asks_on_a_terminal(server, stock, answer, left):
    stock.create(w=[1])
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer)
    assert 'Remove session "demo"' in server.cli("rm", "demo", stdin=terminal).stderr
    assert len(stock.call("List").sessions) == left


def test_health_follows_the_server(server):
    assert server.cli("health").stdout == "serving\n"
    server.stop()
    result = server.cli("health")
    assert result.returncode == 1
    assert "check that gradserve-server is running" in result.stderr
    assert result.stderr.count("\n") == 1
