"""Reaching a server over TLS, and over HTTP."""

import base64
import http.client
import os
import re
import ssl
from types import SimpleNamespace

from support.processes import run

READ_TOKEN = "a-token-that-only-reads"


class Closed:
    """A server that made its own credentials."""

    def __init__(self, server):
        self.server, self.file = server, server.data / "credentials"
        self.token = re.match(r"token: (\w+)", self.file.read_text())[1]

    def cli(self, *arguments, env=None):
        variables = {"GRADSERVE_CREDENTIALS": str(self.file)} | (env or {})
        return self.server.cli(*arguments, env=os.environ | variables)


def make_certificate(stem):
    key = ("-newkey", "rsa:2048", "-nodes", "-keyout", f"{stem}.key")
    names = ("-subj", f"/CN={stem.name}", "-addext", "subjectAltName=IP:127.0.0.1")
    run("openssl", "req", "-x509", *key, *names, "-out", f"{stem}.pem").check_returncode()


def http_address(server):
    return re.findall(r"status page is at \w+://(.*)/", server.log.read_text())[-1]


def fetch(
    server, path, token=None, trusted=None, own=None, *, basic=False, method="GET", **headers
):
    connection = http.client.HTTPConnection(http_address(server), timeout=60)
    if trusted:
        context = ssl.create_default_context(cafile=trusted)
        if own:
            context.load_cert_chain(f"{own}.pem", f"{own}.key")
        connection = http.client.HTTPSConnection(http_address(server), timeout=60, context=context)
    if token:
        login = base64.b64encode(f"anyone:{token}".encode()).decode()
        headers["Authorization"] = f"Basic {login}" if basic else f"Bearer {token}"
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return SimpleNamespace(status=response.status, text=response.read().decode())
    finally:
        connection.close()
