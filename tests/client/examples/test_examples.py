import os
import re
import sys

import pytest
from support.processes import ROOT, python, run

EXAMPLES = ROOT / "client/examples"


@pytest.mark.slow
def test_the_cnn_carries_on_after_it_is_killed(server):
    command = (EXAMPLES / "fashion_cnn.py", "--server", server.address, "--steps", "600")
    with python(*command) as first:
        assert first.stdout.readline().startswith("step  100")
    second = run(sys.executable, *command)
    assert re.search(r"joined session 'fashion-cnn' at step 1\d\d", second.stderr), second.stderr
    assert float(re.search(r"test accuracy ([\d.]+)%", second.stdout)[1]) > 86


def test_the_stock_worker_needs_only_the_proto_files(server):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "proto")}
    script = EXAMPLES / "stock_worker.py"
    result = run(sys.executable, script, "--server", server.address, env=environment)
    assert result.stdout.endswith("y = 3.000 x -1.000\n"), result.stderr


def test_the_landscape_shows_what_the_docs_say(tmp_path):
    result = run(sys.executable, EXAMPLES / "landscape.py", tmp_path / "l.png", "--also", "adam")
    assert result.returncode == 0, result.stderr
    found = re.findall(r"(.+): final loss (\S+), largest theta1 (\S+)", result.stdout)
    loss = {label: float(value) for label, value, _ in found}
    overshoot = {label: float(value) for label, _, value in found}
    assert overshoot["AdaGrad"] <= 0 < overshoot["Gradient descent"]
    assert loss["AdaGrad"] > 10 * max(loss["Gradient descent"], loss["RMSProp"])
    assert "Adam" in loss
    assert (tmp_path / "l.png").read_bytes().startswith(b"\x89PNG")
