import json
import re

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.processes import BIN, ROOT, run, snippets, wait_until
from support.stock import floats


def test_health_is_standard_and_a_watcher_sees_the_stop(server, stock):
    health = health_pb2_grpc.HealthStub(stock.channel)
    status = health_pb2.HealthCheckResponse
    assert health.Check(health_pb2.HealthCheckRequest()).status == status.SERVING
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        health.Check(health_pb2.HealthCheckRequest(service="other"))
    watch = health.Watch(health_pb2.HealthCheckRequest())
    assert next(watch).status == status.SERVING
    server.stop()
    assert [update.status for update in watch] == [status.NOT_SERVING]


def test_sigterm_lets_a_push_finish_and_then_dismisses_the_stream(server, stock):
    stock.create(w=[2])
    busy, idle = stock.stream(), stock.stream()
    busy.send(describe={"session": "demo"})
    busy.send(step={"session": "demo", "tensor_ids": [0]}, total_bytes=8, data=floats(1), more=True)
    busy.receive()
    for _ in range(50):  # Round trips behind the first chunk, on the same connection.
        idle.send(describe={"session": "demo"})
        idle.receive()
    server.process.terminate()
    with pytest.raises(grpc.RpcError, match="the server is stopping"):
        idle.receive()
    busy.send(offset=4, data=floats(2))
    assert list(busy.receive()[1]) == [-1, -2]
    assert server.process.wait(60) == 0
    assert "stopped" in server.log.read_text()


def test_sigterm_does_not_wait_for_a_push_that_never_ends(server, stock):
    stream = stock.stream()
    stream.send(describe={"session": "demo"})
    stream.send(step={"session": "demo"}, total_bytes=8, more=True)
    stream.receive()
    server.process.terminate()
    assert server.process.wait(60) == 0


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_second_server_cannot_take_the_port(server, host):
    address = server.address.replace("127.0.0.1", host)
    result = run(BIN / "gradserve-server", "--in-memory", "--listen", address)
    assert (result.returncode, result.stdout) == (1, "")
    assert "check that the port is free" in result.stderr


def test_it_fits_itself_to_a_containers_limits(start_server):
    if run("unshare", "--mount", "true").returncode != 0:
        pytest.skip("needs a mount namespace")
    limits = "mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir cpu memory;"
    limits += "echo 50000 100000 > cpu.max; echo 536870912 > memory.max;"
    limits += "echo 50000 > cpu/cpu.cfs_quota_us; echo 100000 > cpu/cpu.cfs_period_us;"
    limits += 'cp memory.max memory/memory.limit_in_bytes; exec "$@"'
    server = start_server(prefix=("unshare", "--mount", "sh", "-ec", limits, "-"))
    assert re.search(r": 1 threads, .* up to 192\.0 MiB", server.log.read_text())


@pytest.mark.slow
def test_a_connection_with_no_call_is_closed(start_server, connect):
    stock, states = connect(start_server("--lease=1")), []
    stock.channel.subscribe(states.append, try_to_connect=True)
    wait_until(lambda: grpc.ChannelConnectivity.READY in states[:-1])
    stock.channel.unsubscribe(states.append)
    assert states[-1] == grpc.ChannelConnectivity.IDLE


@pytest.mark.parametrize("flag", ["--listen=7470", "--max-memory=lots", "--threads=0", "--what"])
def test_a_bad_flag_is_named(flag):
    result = run(BIN / "gradserve-server", "--in-memory", flag)
    assert result.returncode != 0
    assert flag.removeprefix("--").split("=")[0] in result.stderr


def test_grpcurl_takes_a_step_as_the_docs_show(server, grpcurl):
    script = snippets("docs/protocol.md", "sh")[0].replace("127.0.0.1:7470", server.address)
    result = run("bash", "-ec", script)
    assert result.returncode == 0, result.stderr
    step = json.loads(result.stdout[result.stdout.rindex("\n{") :])
    shown = json.loads(snippets("docs/protocol.md", "json")[0])
    shown["snapshot"]["epoch"]["id"] = step["snapshot"]["epoch"]["id"]  # Random.
    assert step == shown


@pytest.mark.slow
def test_the_demo_trains_to_87_percent():
    result = run(ROOT / "client/examples/demo.sh", BIN)
    assert result.returncode == 0, result.stderr
    reports = re.findall(r"worker (\d)  step +(\d+).*accuracy ([\d.]+)%", result.stdout)
    assert {worker for worker, _, _ in reports} == {"1", "2"}
    assert min(float(accuracy) for _, step, accuracy in reports if int(step) >= 4000) >= 87
