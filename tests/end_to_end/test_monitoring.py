"""The metrics, the status page, gradserve watch and the logs."""

import html
import json
import os
import re

import pytest
from support.closed import fetch, http_address
from support.processes import BIN, ROOT, need, run, wait_until

NAME = '<img src=x onerror=alert(1)>"\\{}ü'


@pytest.fixture
def server(start_server):
    return start_server("--http=127.0.0.1:0")


@pytest.fixture
def trained(server, stock):
    """A session three steps in, with a worker that has taken none of them."""
    settings = {"optimizer": {"sgd": {"lr": 2}}, "schedule": {"warmup_steps": 8}}
    stock.call(
        "Open",
        session=NAME,
        settings=settings,
        tensors=[{"name": "w", "shape": [2], "zeros": True}],
        role="ROLE_READER",
    )
    idle = stock.stream()
    idle.send(open={"session": NAME, "worker": "<b>idle"})
    idle.receive()
    fetch(server, "/metrics")  # The norm is measured only while someone watches.
    for _ in range(3):
        stock.call("Step", session=NAME, gradients=[{"name": "w", "values": [3, 4]}], loss=0.25)


def test_the_metrics_are_right_documented_and_accepted_by_promtool(server, trained):
    text = fetch(server, "/metrics").text
    label = re.escape("{session=" + json.dumps(NAME, ensure_ascii=False) + "}")
    values = {k: float(v) for k, v in re.findall(rf"gradserve_session_(\w+){label} (.+)", text)}
    expected = {"steps_total": 3, "loss": 0.25, "gradient_norm": 5, "learning_rate": 1}
    expected |= {"workers": 1, "largest_lag_steps": 3, "memory_bytes": 8, "parameters": 2}
    assert expected.items() <= values.items() and values["checkpoint_age_seconds"] >= 0
    assert "gradserve_sessions 1\n" in text and "gradserve_streams 1\n" in text
    documented = (ROOT / "docs/monitoring.md").read_text()
    for name in re.findall(r"# TYPE gradserve_(?:session_)?(\w+)", text):
        assert f"`{name}`" in documented
    checked = run(need("promtool"), "check", "metrics", input=text, stdin=None)
    assert checked.returncode == 0, checked.stdout + checked.stderr


@pytest.mark.slow
def test_the_page_plots_live_needs_no_network_and_keeps_names_as_text(server, trained, tmp_path):
    offline = ("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    flags = ("--headless", "--no-sandbox", f"--user-data-dir={tmp_path}/browser", *offline)
    flags += ("--disable-background-networking", "--virtual-time-budget=3500", "--dump-dom")
    page = run(need("chromium"), *flags, f"http://{http_address(server)}/").stdout
    assert f"<h2>{html.escape(NAME, quote=False)}</h2>" in page and "<img" not in page
    assert "<td>&lt;b&gt;idle</td><td>connected</td><td>0</td><td>3</td>" in page
    for title, value in [
        ("Loss", 0.25),
        ("Gradient norm", 5),
        ("Learning rate", 1),
        ("Steps a second", 0),
    ]:
        assert f"<span>{title}</span><b>{value}</b>" in page
    assert len(re.findall(r'<polyline points="0,50 [^"]*100,50"', page)) == 4
    assert re.search(r"step 3 · async · 2 parameters · 8 B · checkpoint \d+ s ago", page)


def test_http_only_reads_and_only_for_this_machines_names(server):
    assert fetch(server, "/status.json", method="DELETE").status == 405
    assert fetch(server, "/../credentials").status == 404
    assert fetch(server, "/status.json?after=%ff").status == 200
    assert fetch(server, "/status.json", Host="localhost:1").status == 200
    assert fetch(server, "/status.json", Host="127.0.0.1.example").status == 403


def test_watch_shows_the_same(server, trained):
    shown = server.cli("watch", NAME, "--count=3", "--interval=0.01").stdout
    assert shown.count(f"{NAME}: step 3, async, 8 B, checkpoint") == 3
    for row in (
        "loss +0.25 +▁▁▁",
        "gradient norm +5 ",
        "learning rate +1 ",
        "steps a second +0 +▁▁\n",
    ):
        assert re.search(row, shown), shown
    assert re.search("<b>idle +yes +no +0 +3 ", shown)
    [session] = json.loads(server.cli("watch", "--count=1", "--json").stdout)["sessions"]
    assert session["gradient_norm"] == 5
    assert "does not exist" in server.cli("watch", "other").stderr


def test_json_logs_and_flags_from_the_environment(start_server, connect):
    variables = {
        "GRADSERVE_LOG_FORMAT": "json",
        "GRADSERVE_MAX_MEMORY": "1G",
        "GRADSERVE_LISTEN": "?",
    }
    server = start_server(env=variables)
    stock = connect(server)
    stock.create(NAME, w=[1])
    assert stock.call("List").server.memory_limit == 2**30
    wait_until(lambda: "created" in server.log.read_text())
    lines = [json.loads(line) for line in server.log.read_text().splitlines()]
    assert all(line.keys() == {"time", "level", "message"} for line in lines)
    assert "onerror" in lines[-1]["message"]
    variables = {"GRADSERVE_SERVER": server.address, "GRADSERVE_JSON": "1"}
    assert json.loads(run(BIN / "gradserve", "ls", env=os.environ | variables).stdout)["sessions"]


@pytest.mark.parametrize("program", ["gradserve", "gradserve-server"])
def test_version_help_and_exit_codes(program):
    assert re.fullmatch(rf"{program} \d+\.\d+\.\d+\n", run(BIN / program, "--version").stdout)
    helped = run(BIN / program, "--help")
    assert helped.returncode == 0 and "Examples:" in helped.stdout
    assert run(BIN / program, "--what").returncode == 2
