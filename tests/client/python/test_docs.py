"""The snippets that need a model or several servers, and every link."""

import contextlib
import json
import os
import re
import subprocess
import sys

import pytest
import torch
from support import training
from support.network import can_make_hosts, network
from support.processes import BIN, ROOT, addresses, run, snippets

import gradserve as gs


@pytest.mark.parametrize(
    "page", ["README.md", "docs/pytorch.md", "docs/workers.md", "docs/shards.md"]
)
def test_the_python_snippets_run(shards, page):
    model, address = training.make_model(), shards[0].address
    names = {"gs": gs, "torch": torch, "model": model, "address": address}
    names |= {"client": gs.connect(address), "params": {"w": [0.0]}}
    for number, snippet in enumerate(snippets(page, "python")):
        if "follow" not in snippet:  # That one carries on from the snippet before.
            names["optimizer"] = names["inner_optimizer"] = training.sgd(model)
        shown = re.findall(r"[\d.]+:7470", snippet)
        for theirs, ours in zip(shown, addresses(shards), strict=False):
            snippet = snippet.replace(theirs, ours)
        exec(snippet.replace('"demo"', f'"demo{number}"'), names)
        if "Sync" not in snippet:
            training.train(model, names["optimizer"], range(2))
    assert names["client"].sessions()


def test_the_commands_for_changing_the_shards_run(shards, tmp_path):
    script = snippets("docs/shards.md", "sh")[1]
    for host, shard in zip("abc", shards, strict=True):
        script = script.replace(f"{host}:7470", shard.address)
    gs.connect(addresses(shards[:2])).open("demo", {"w": [1.0]}, gs.Adam()).close()
    run(
        "bash", "-ec", script, cwd=tmp_path, env={"PATH": f"{BIN}:{os.environ['PATH']}"}
    ).check_returncode()
    assert gs.connect(addresses(shards)).info("demo").shards == 3


@contextlib.contextmanager
def serving(host, line, **options):
    command = [*host.prefix, "bash", "-c", f"exec {line}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as server:
        try:
            assert server.stdout.readline().startswith(b"listening on")
            yield
        finally:
            server.terminate()


def shell_in(home):
    home.mkdir()
    path = f"{BIN}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    return {"cwd": home, "env": os.environ | {"PATH": path, "HOME": home, "XDG_DATA_HOME": ""}}


@pytest.mark.skipif(not can_make_hosts(), reason="needs root, for network namespaces")
def test_a_worker_on_another_host_gets_in_with_the_copied_file(tmp_path):
    serve, copy, train = snippets("docs/security.md", "sh")[0].splitlines()
    on_server, on_worker = shell_in(tmp_path / "server"), shell_in(tmp_path / "worker")
    script = "import gradserve as gs; print(gs.connect('10.0.0.1:7470').sessions())"
    (tmp_path / "worker/train.py").write_text(script)
    with network(2) as (server, worker), serving(server, serve, **on_server):
        copy = copy.replace("scp", "cp").replace("worker:", "../worker")
        run("bash", "-c", copy, **on_server).check_returncode()
        assert run(*worker.prefix, "bash", "-c", train, **on_worker).stdout == "[]\n"


@pytest.mark.skipif(not can_make_hosts(), reason="needs root, for network namespaces")
def test_shards_on_two_hosts_share_the_credentials_that_were_made(tmp_path):
    make, serve = snippets("docs/shards.md", "sh")[0].splitlines()
    shells = [shell_in(tmp_path / name) for name in "ab"]
    run("bash", "-ec", f"{make}\ncp -r secret ../b", **shells[0]).check_returncode()
    create = ("create", "demo", "--tensor=w=1000", "--optimizer=sgd", "--json")
    reach = ("--server=10.0.0.1:7470,10.0.0.2:7470", "--credentials=secret/credentials")
    with network(2) as (a, b), serving(a, serve, **shells[0]), serving(b, serve, **shells[1]):
        result = run(*a.prefix, "gradserve", *create, *reach, **shells[0])
    assert json.loads(result.stdout)["shard"]["count"] == 2


def test_every_link_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for path, anchor in re.findall(r"\]\((?!https:)([^)# ]*)#?([^) ]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                slugs = [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
                assert anchor in slugs, f"{page.name}: {path}#{anchor}"


def test_an_exported_table_loads_in_plain_pytorch(server, tmp_path):
    _, training_snippet, loading_snippet = snippets("docs/sparse.md", "python")
    names = {"gs": gs, "address": server.address, "path": tmp_path / "file"}
    exec(training_snippet, names)
    names["optimizer"].session.export(names["path"])
    exec(loading_snippet, names)
    live = names["optimizer"].session.lookup("words", names["wanted"].numpy())
    assert names["known"].all() and names["rows"].equal(torch.from_numpy(live))
