"""The snippets that need a model or several servers, and every link."""

import os
import re

import pytest
import torch
from support import training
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
