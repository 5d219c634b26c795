"""The manifests, against a real API server in a namespace of our own: ./run kubernetes

It has no kubelet, so the pods that its controllers make are run here as plain processes.
"""

import contextlib
import json
import os
import secrets
import subprocess
from base64 import b64decode

import pytest
from support.network import network
from support.processes import BIN, ROOT, run, snippets, wait_until

pytestmark = pytest.mark.skipif("GRADSERVE_KUBERNETES" not in os.environ, reason="./run kubernetes")


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def hosts(stack):
    return stack.enter_context(network(4))


def start(stack, log, *command):
    output = stack.enter_context(log.open("w"))
    process = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output))
    stack.callback(process.kill)
    return process


@pytest.fixture
def kubectl(stack, hosts, tmp_path, monkeypatch):
    token, key, there = secrets.token_hex(16), tmp_path / "key", hosts[3].prefix
    (tmp_path / "tokens").write_text(f"{token},admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", key, "2048").check_returncode()
    cluster = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}
    config = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (tmp_path / "config").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NO_PROXY", "*")
    start(stack, tmp_path / "etcd.log", *there, "etcd", f"--data-dir={tmp_path}/etcd")
    start(
        stack, tmp_path / "api.log", *there, "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
        f"--cert-dir={tmp_path}/certs", f"--token-auth-file={tmp_path}/tokens",
        f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}",
        "--service-account-issuer=https://test.invalid", "--service-cluster-ip-range=10.1.0.0/24",
        f"--advertise-address={hosts[3].ip}", "--bind-address=127.0.0.1",
    )  # fmt: skip

    def kubectl(*arguments):
        return run(*there, "kubectl", *arguments)

    wait_until(lambda: kubectl("get", "namespace", "default").returncode == 0, 180)
    start(
        stack, tmp_path / "controllers.log", *there, "kube-controller-manager", "--secure-port=0",
        f"--kubeconfig={tmp_path}/config", "--leader-elect=false",
    )  # fmt: skip
    return kubectl


def test_the_cluster_accepts_the_manifests_and_their_pods_train(stack, hosts, kubectl, tmp_path):
    def get(*what):
        return json.loads(kubectl("get", *what, "-o", "json").stdout)

    levels = (f"pod-security.kubernetes.io/{level}=restricted" for level in ("enforce", "warn"))
    kubectl("label", "namespace", "default", *levels).check_returncode()
    (tmp_path / "docker").symlink_to(ROOT / "docker")
    script = snippets("docs/kubernetes.md", "sh")[0].replace("apply", "apply --warnings-as-errors")
    path = {"PATH": f"{BIN}:{os.environ['PATH']}"}
    applied = run(*hosts[3].prefix, "sh", "-ec", script, cwd=tmp_path, env=os.environ | path)
    assert applied.returncode == 0, applied.stderr
    wait_until(lambda: len(get("pods")["items"]) == 5, 180)
    assert len(get("persistentvolumeclaims")["items"]) == 3

    mount = tmp_path / "mount"
    mount.mkdir()
    for name, value in get("secret", "gradserve")["data"].items():
        (mount / name).write_bytes(b64decode(value))
    # As a Secret is mounted. A private mount namespace keeps it from the rest of the machine.
    read_only = (
        "unshare",
        "--mount",
        "sh",
        "-ec",
        f'mount --bind -o ro {mount} {mount}; exec "$@"',
        "-",
    )
    names = {}
    for pod, host in zip(get("pods", "-l", "app.kubernetes.io/name")["items"], hosts, strict=False):
        name, [container] = pod["metadata"]["name"], pod["spec"]["containers"]
        names[f"{pod['spec']['hostname']}.{pod['spec']['subdomain']}"] = host.ip
        paths = {"=/data": f"={tmp_path}/{name}", "=/credentials": f"={mount}"}
        flags = [substitute(flag, paths) for flag in container["args"]]
        probes = [
            container[f"{k}Probe"]["exec"]["command"] for k in ("startup", "readiness", "liveness")
        ]

        def passing(probes=probes, host=host):
            return [run(*host.prefix, BIN / c[0], *c[1:]).returncode == 0 for c in probes]

        assert not any(passing())
        start(
            stack,
            tmp_path / f"{name}.log",
            *host.prefix,
            *read_only,
            BIN / "gradserve-server",
            *flags,
        )
        wait_until(lambda: all(passing()))
        assert "calls need TLS" in (tmp_path / f"{name}.log").read_text()

    workers = []
    for pod in get("pods", "-l", "job-name")["items"]:
        index = pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"]
        flags = [
            substitute(flag, names | {"$(SEED)": index})
            for flag in pod["spec"]["containers"][0]["args"]
        ]
        command = ("env", f"GRADSERVE_CREDENTIALS={mount}/credentials", BIN / "fashion_mlp", *flags)
        workers.append(start(stack, tmp_path / f"worker{index}.log", *hosts[3].prefix, *command))
    assert [worker.wait(300) for worker in workers] == [0, 0]
    assert "accuracy 8" in (tmp_path / "worker0.log").read_text()


def substitute(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text
