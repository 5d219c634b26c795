"""A closed server lets in only those who have its credentials."""

import json
import os
import re
import stat
import sys

import grpc
import pytest
from google.protobuf import message_factory
from grpc import StatusCode
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.closed import READ_TOKEN, Closed, fetch, make_certificate
from support.processes import BIN, run, snippets
from support.stock import Stock, floats

READS = {"Pull", "Describe", "List"}


@pytest.fixture
def closed(start_server):
    variables = {"GRADSERVE_READ_ONLY_TOKEN": READ_TOKEN}
    return Closed(
        start_server("--secure", "--http=127.0.0.1:0", "--log-level=debug", env=variables)
    )


@pytest.fixture
def as_holder(protocol, closed):
    """Makes stock clients that send a given token."""
    clients = []

    def make(token):
        tls = grpc.ssl_channel_credentials(closed.file.read_bytes())
        clients.append(Stock(protocol, closed.server.address, tls=tls, token=token))
        return clients[-1]

    yield make
    for client in clients:
        client.close()


def outcome(stock, method):
    """The status of one call to the session demo, by any method."""
    try:
        if not method.client_streaming:
            fields = {"session": "demo"} if "session" in method.input_type.fields_by_name else {}
            stock.call(method.name, **fields)
            return StatusCode.OK
        stream = stock.stream()
        stream.send(remove={"session": "demo"})
        return {code.value[0]: code for code in StatusCode}[stream.receive()[0].error.code]
    except grpc.RpcError as error:
        return error.code()


def test_every_method_checks_the_token(protocol, closed, as_holder):
    owner, reader = as_holder(closed.token), as_holder(READ_TOKEN)
    owner.create(w=[1])
    before = owner.info()
    strangers = [as_holder(token) for token in (None, "", closed.token[:-1], closed.token + "0")]
    assert len(protocol.methods) >= 12
    for method in protocol.methods:
        assert {outcome(each, method) for each in strangers} == {StatusCode.UNAUTHENTICATED}
        expected = StatusCode.OK if method.name in READS else StatusCode.PERMISSION_DENIED
        assert outcome(reader, method) == expected, method.name
    assert owner.info() == before
    refused = {StatusCode.UNAUTHENTICATED, StatusCode.PERMISSION_DENIED}
    assert not refused & {outcome(owner, method) for method in protocol.methods}


def test_on_a_stream_the_read_only_token_can_only_read(protocol, closed, as_holder):
    owner, stream = as_holder(closed.token), as_holder(READ_TOKEN).stream()
    identity = owner.create(w=[1]).identity
    before = owner.info()

    def is_denied(**fields):
        stream.send(**fields)
        return stream.receive()[0].error.code == StatusCode.PERMISSION_DENIED.value[0]

    request = message_factory.GetMessageClass(protocol.methods_by_name["Exchange"].input_type)
    calls = [field.name for field in request.DESCRIPTOR.oneofs_by_name["call"].fields]
    allowed = {call for call in calls if not is_denied(**{call: {"session": "demo"}})}
    assert allowed == {"pull", "describe"}
    assert not is_denied(open={"session": "demo", "role": "ROLE_READER"})
    creating = {"role": "ROLE_READER", "settings": {}, "if_exists": "IF_EXISTS_REPLACE"}
    assert is_denied(open={"session": "demo"} | creating)
    step = {"session": "demo", "tensor_ids": [0], "identity": identity}
    assert is_denied(step=step, total_bytes=4, data=floats(1))
    assert owner.info() == before


def test_health_needs_no_token_and_reflection_does(closed, as_holder):
    channel = as_holder(None).channel
    assert health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest()).status == 1
    reflect = channel.stream_stream(
        "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    )
    with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
        next(reflect(iter([b""])))
    assert closed.server.cli("health").stdout == "serving\n"


def test_the_files_are_private_last_across_restarts_and_stay_out_of_the_log(closed):
    server, text = closed.server, closed.file.read_text()
    files = [closed.file, server.data / "credentials-read-only", server.data / "server.pem"]
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert "PRIVATE" not in text and closed.token not in files[1].read_text()
    server.crash_and_restart()
    assert closed.file.read_text() == text
    wrong = closed.cli("ls", env={"GRADSERVE_TOKEN": "a-wrong-token-of-some-length"})
    assert (wrong.returncode, wrong.stderr) == (
        1,
        "gradserve: the server does not accept this token\n",
    )
    assert not re.search(f"{closed.token}|{READ_TOKEN}|wrong-token|PRIVATE", server.log.read_text())
    closed.file.unlink()
    server.crash_and_restart()
    assert closed.token not in closed.file.read_text()


def test_a_token_that_the_operator_withdraws_stops_working(start_server):
    server = start_server("--secure", env={"GRADSERVE_TOKEN": READ_TOKEN})
    assert READ_TOKEN in (server.data / "credentials").read_text()
    del server.env["GRADSERVE_TOKEN"]
    server.crash_and_restart()
    assert Closed(server).cli("ls", env={"GRADSERVE_TOKEN": READ_TOKEN}).returncode == 1


def test_each_mistake_of_a_client_gets_one_line_that_says_what_to_do(
    closed, start_server, tmp_path
):
    other = Closed(start_server("--secure"))
    (tmp_path / "garbled").write_text("secret-looking-text\n")
    for flags, message in [
        ((), "needs credentials; set GRADSERVE_CREDENTIALS"),
        (("--credentials", other.file), "certificate that these credentials do not trust"),
        (("--credentials", tmp_path / "absent"), "cannot open"),
        (("--credentials", "token: secret-looking-text"), "expected a path"),
        (("--credentials", tmp_path / "garbled"), "line 1: expected token:"),
    ]:
        result = closed.server.cli("ls", *flags)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
        assert message in result.stderr and "secret-looking" not in result.stderr
    closed.server.stop()
    assert re.fullmatch(r"gradserve: cannot reach .*; check that .*\n", closed.cli("ls").stderr)


def test_off_loopback_it_is_closed_with_no_flags_and_reached_by_any_name(start_server):
    if run("unshare", "-rn", "true").returncode != 0:
        pytest.skip("needs a network namespace")
    setup = 'ip link set lo up && ip address add 10.9.8.7 dev lo && exec "$@"'
    alone = {"prefix": ("unshare", "-rn", "bash", "-c", setup, "-"), "address": "0.0.0.0:7470"}

    def ls(server, host, *flags):
        enter = ("nsenter", f"--target={server.process.pid}", "-U", "-n", "--preserve-credentials")
        return run(*enter, BIN / "gradserve", "ls", f"--server={host}:7470", *flags)

    server = start_server(**alone)
    credentials = f"--credentials={server.data}/credentials"
    for host in ("10.9.8.7", "localhost"):
        assert "needs credentials" in ls(server, host).stderr
        assert ls(server, host, credentials).returncode == 0

    opened = start_server("--insecure", **alone)
    assert ls(opened, "10.9.8.7").returncode == 0
    assert "has no TLS" in ls(opened, "10.9.8.7", credentials).stderr
    assert "--insecure: whoever" in opened.log.read_text()
    by_http = start_server("--http=0.0.0.0:7471", **alone | {"address": "127.0.0.1:7470"})
    assert "needs credentials" in ls(by_http, "localhost").stderr


def test_the_operators_own_secrets_and_mutual_tls(start_server, tmp_path):
    for name in ("server", "client", "stranger"):
        make_certificate(tmp_path / name)
    (tmp_path / "token").write_text("the-operators-own-token\r\n")
    flags = {"token-file": "token", "tls-cert": "server.pem", "tls-key": "server.key"}
    flags |= {"tls-client-ca": "client.pem"}
    server = start_server(
        "--http=127.0.0.1:0", *(f"--{k}={tmp_path / v}" for k, v in flags.items())
    )
    assert not (server.data / "credentials").exists()
    for name, admitted in [("client", True), ("stranger", False), (None, False)]:
        own = f"client-certificate: {name}.pem\r\nClient-Key: {name}.key\r\n" if name else ""
        trusted = (tmp_path / "server.pem").read_text()
        (tmp_path / "credentials").write_text(f"token: the-operators-own-token\r\n{trusted}{own}")
        result = server.cli("ls", "--credentials", tmp_path / "credentials")
        assert (result.returncode == 0) == admitted, result.stderr
        page = fetch(
            server,
            "/",
            "the-operators-own-token",
            tmp_path / "server.pem",
            name and tmp_path / name,
        )
        assert page.status == (200 if admitted else 403)


@pytest.mark.parametrize(
    ("flags", "variables", "message"),
    [
        ((), {"GRADSERVE_TOKEN": "short"}, "expected 16 to 1,024"),
        (("--insecure",), {"GRADSERVE_TOKEN": READ_TOKEN}, "contradicts --secure, a token"),
        (
            (),
            {"GRADSERVE_TOKEN": READ_TOKEN, "GRADSERVE_READ_ONLY_TOKEN": READ_TOKEN},
            "must differ",
        ),
        ((f"--tls-cert={__file__}",), {}, "expected a PEM certificate"),
        (("--token-file=/dev/null",), {}, "missing or malformed"),
    ],
)
def test_a_server_with_bad_secrets_does_not_start(tmp_path, flags, variables, message):
    command = (BIN / "gradserve-server", "--listen=127.0.0.1:0", f"--data-dir={tmp_path}", *flags)
    result = run(*command, env=os.environ | variables)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr and READ_TOKEN not in result.stderr


def test_http_is_under_the_same_protection(closed):
    for path in ("/", "/page.js", "/metrics", "/status.json", "/other"):
        for token in (None, "wrong"):
            assert fetch(closed.server, path, token, closed.file).status == 401
    assert fetch(closed.server, "/metrics", READ_TOKEN, closed.file).status == 200
    assert fetch(closed.server, "/", closed.token, closed.file, basic=True).status == 200
    assert fetch(closed.server, "/", "wrong", closed.file, basic=True).status == 401


def test_a_name_is_never_a_path(server, stock, tmp_path):
    before = set(tmp_path.rglob("*"))
    for name in ("..", "../../escaped", "/", "credentials"):
        stock.create(name, w=[1])
        assert (
            stock.refusal("Checkpoint", session=name, tag="../x").code()
            == StatusCode.INVALID_ARGUMENT
        )
    assert all(
        path.is_relative_to(server.data / "sessions") for path in set(tmp_path.rglob("*")) - before
    )
    assert len([*(server.data / "sessions").iterdir()]) == 4


def test_stock_tools_take_the_file_as_the_docs_show(closed, grpcurl):
    script = snippets("docs/security.md", "sh")[1].replace("HOST:7470", closed.server.address)
    result = run("bash", "-ec", script, cwd=closed.server.data)
    assert json.loads(result.stdout)["server"]["version"], result.stderr


def test_python_trains_through_it_and_still_reaches_a_private_server(closed):
    pytest.importorskip("gradserve")
    script = f"""if True:
        import pytest, gradserve as gs
        for address in ({closed.server.address!r}, gs.LocalServer().address):
            session = gs.connect(address).open("demo", {{"w": [0] * 300_000}}, gs.SGD(1))
            assert session.step({{"w": [-1] * 300_000}})["w"].min() == 1
        client = gs.connect({closed.server.address!r}, credentials="{closed.file}-read-only")
        assert client.open("demo", role="reader").pull()["w"].min() == 1
        with pytest.raises(gs.AccessError, match="read-only"):
            client.open("demo")
    """
    variables = {"GRADSERVE_CREDENTIALS": str(closed.file), "GRADSERVE_SECURE": "1"}
    result = run(sys.executable, "-c", script, env=os.environ | variables)
    assert result.returncode == 0, result.stderr
