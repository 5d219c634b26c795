"""The package, installed outside the checkout."""

import os
import shutil
import sys

import pytest
from support.processes import ROOT, run

pytestmark = pytest.mark.slow

TRAIN = """
import importlib.util, pathlib, subprocess, sys
import gradserve as gs

assert importlib.util.find_spec("torch") is None
package = pathlib.Path(gs.__file__).parent
assert package.is_relative_to(sys.prefix)
assert (package / "v1/service.proto").exists() and (package / "py.typed").exists()
with gs.LocalServer() as server:
    session = gs.connect(server.address).open("demo", {"w": [0.0]}, gs.SGD(0.25))
    w = session.pull()["w"]
    for _ in range(50):
        w = session.step({"w": 2 * (w - 3)})["w"]
    assert abs(w - 3) < 1e-5
    subprocess.run([f"{sys.prefix}/bin/gradserve", "ls", "--server", server.address], check=True)
    subprocess.run([f"{sys.prefix}/bin/gradserve-server", "--version"], check=True)
    for pid in ("self", server.pid):
        print(pathlib.Path(f"/proc/{pid}/maps").read_text())
"""


def check(*command, **options):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    result = run(*command, env=environment | options.pop("env", {}), timeout=1500, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def install_and_train(directory, package, **environment):
    check(sys.executable, "-m", "venv", directory / "env")
    check(directory / "env/bin/pip", "install", package, env=environment)
    return check(directory / "env/bin/python", "-c", TRAIN, cwd=directory)


def test_the_wheel_carries_its_libraries(tmp_path):
    check(ROOT / "run", "wheel", tmp_path, env={"PYTHON": sys.executable})
    loaded = install_and_train(tmp_path, *tmp_path.glob("*.whl")).split()
    ours = ("libgrpc", "libprotobuf", "libabsl", "libspdlog", "libre2", "libcares", "libxxhash")
    libraries = {path for path in loaded if any(name in path for name in ours)}
    assert libraries
    assert all("gradserve.libs" in path for path in libraries)


def test_it_installs_from_a_git_url(tmp_path):
    # A repository of the working tree, so that changes count before they are committed.
    repository = tmp_path / "repository"
    for name in check("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    git = ("git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@localhost")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Working tree"]):
        check(*git, *arguments)
    cache = {"CMAKE_CXX_COMPILER_LAUNCHER": "ccache", "CCACHE_BASEDIR": str(tmp_path)}
    install_and_train(tmp_path, f"git+file://{repository}", TMPDIR=str(tmp_path), **cache)
