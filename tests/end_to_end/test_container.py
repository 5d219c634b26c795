"""Builds the images with Podman and runs them, on no network but their own: ./run container"""

import json
import os
import re
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.network import network
from support.processes import BIN, ROOT, need, run, snippets, wait_until

pytestmark = pytest.mark.skipif("GRADSERVE_CONTAINER" not in os.environ, reason="./run container")

ULIMITS = ("--ulimit", "nofile=4096:4096", "--ulimit", "nproc=4096:4096")


def podman(*arguments, check=True):
    result = run("podman", "--runtime", "runc", *arguments, timeout=3000)
    assert result.returncode == 0 or not check, result.stdout[-3000:] + result.stderr[-3000:]
    return result


@pytest.fixture(scope="module", autouse=True)
def images():
    for target, tag in [("server", "gradserve"), ("example-worker", "gradserve-example-worker")]:
        flags = ("--format=docker", "--layers", "--network=host", f"--target={target}", "-t", tag)
        podman("build", *flags, *ULIMITS, "-f", ROOT / "docker/Dockerfile", ROOT)


@pytest.fixture
def name():
    """Of a container and of its volume."""
    name = f"gradserve-test-{secrets.token_hex(4)}"
    yield name
    podman("rm", "--force", "--depend", "--time=0", name, check=False)
    podman("volume", "rm", "--force", name, check=False)


def test_the_image_is_small_and_not_root():
    [image] = json.loads(podman("image", "inspect", "gradserve").stdout)
    print(f"{image['Size'] / 1e6:.1f} MB")
    assert image["Size"] < 120e6 and image["Config"]["User"] == "7470:7470"


def test_workers_train_and_the_session_resumes_from_the_volume(name):
    def start():
        flags = ("--network=none", "--read-only", "--cap-drop=ALL", "--memory=512m", *ULIMITS)
        podman("run", "-d", f"--name={name}", "-v", f"{name}:/data", *flags, "gradserve")
        await_health()

    def await_health():
        wait_until(lambda: podman("healthcheck", "run", name, check=False).returncode == 0)

    def step():
        credentials = "--credentials=/data/credentials"
        shown = podman("exec", name, "gradserve", "show", "fashion-mlp", "--json", credentials)
        return int(json.loads(shown.stdout)["step"])

    start()
    logs = podman("logs", name).stderr
    assert "calls need TLS and a token" in logs and "up to 192.0 MiB" in logs
    assert "needs credentials" in podman("exec", name, "gradserve", "ls", check=False).stderr
    worker = ("run", "--rm", f"--network=container:{name}", "-v", f"{name}:/data:ro", *ULIMITS)
    worker += ("-e", "GRADSERVE_CREDENTIALS=/data/credentials", "gradserve-example-worker")
    with ThreadPoolExecutor() as pool:
        outputs = pool.map(lambda number: podman(*worker, "localhost:7470", number).stdout, "12")
    assert float(re.findall(r"accuracy ([\d.]+)%", "".join(outputs))[-1]) > 87
    trained = step()

    podman("stop", name)
    assert podman("inspect", "--format={{.State.ExitCode}}", name).stdout == "0\n"
    podman("start", name)
    await_health()
    assert step() == trained
    podman("rm", "--force", "--time=0", name)
    start()
    assert step() == trained


def test_the_commands_in_the_docs_run(name, tmp_path):
    """With Podman as docker, and a network of the test's own in place of the published port."""
    start, reach = snippets("docs/container.md", "sh")[0].split("docker cp")
    start = start.replace("-p 7470:7470", " ".join(["--network=host", *ULIMITS]))
    start = start.replace("build", "build --format=docker --layers --network=host")
    docker = 'docker() { podman --runtime runc "$@"; }\n'

    def shell(script, cwd):
        script = docker + re.sub(r"(?<=--name )gradserve|gradserve(?=:/data)", name, script)
        path = {"PATH": f"{BIN}:{os.environ['PATH']}"}
        return run(*host.prefix, "bash", "-ec", script, cwd=cwd, env=os.environ | path)

    with network(1) as [host]:
        started = shell(start, ROOT)
        assert started.returncode == 0, started.stderr
        wait_until(lambda: "listening on" in podman("logs", name).stdout)
        reached = shell(f"docker cp{reach}", tmp_path)
    assert reached.returncode == 0, reached.stderr


def test_compose_accepts_its_file():
    command = (need("docker-compose"), "-f", ROOT / "docker/compose.yaml", "config", "--services")
    assert sorted(run(*command).stdout.split()) == ["server", "worker-1", "worker-2"]
