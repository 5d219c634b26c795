import pytest
from support.processes import Server, need
from support.stock import Stock, load_protocol


@pytest.fixture(scope="session")
def protocol(tmp_path_factory):
    return load_protocol(tmp_path_factory.mktemp("protocol"))


@pytest.fixture
def start_server(tmp_path):
    """Starts servers, and checks at the end that each one stops cleanly."""
    servers = []

    def start(*flags, **options):
        servers.append(Server(tmp_path / f"server{len(servers)}", *flags, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def connect(protocol, start_server):
    """Makes stock gRPC clients. It asks for start_server so as to close them first."""
    clients = []

    def make(server, options=()):
        clients.append(Stock(protocol, server.address, options))
        return clients[-1]

    yield make
    for client in clients:
        client.close()


@pytest.fixture
def stock(connect, server):
    return connect(server)


@pytest.fixture
def grpcurl():
    need("grpcurl")


@pytest.fixture
def client(server):
    import gradserve  # The sanitizer runs have no Python package.

    return gradserve.connect(server.address)


@pytest.fixture
def shards(start_server):
    return [start_server() for _ in range(3)]
