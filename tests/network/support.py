"""What the network's tests share."""

import http.server
import ssl
import subprocess
import textwrap
from functools import partial

from aiochild import Command, Sandbox, run_sync
from tests.sandbox.hosts import AS_WE_ARE, MECHANISMS, on_hosts
from tests.support import SLOWDOWN, python

on_each_mechanism = on_hosts(*MECHANISMS, roots=AS_WE_ARE)
# For what the relay does with a connection, however that came to it.
on_one_mechanism = on_hosts("namespaces", roots=AS_WE_ARE)

_PRELUDE = """\
import _socket as socket, errno, os, struct, sys
def connect(host, port):
    for family, kind, _, _, address in socket.getaddrinfo(host.encode(), port, 0, 1):
        connection = socket.socket(family, kind)
        if not (error := connection.connect_ex(address)):
            return connection
    raise OSError(error, "")
def read_all(connection):
    return b"".join(iter(lambda: connection.recv(65536), b""))
def proxy():
    host, port = os.environ["https_proxy"].removeprefix("http://").split(":")
    return connect(host, int(port))
def outcome(function, *arguments):
    try: return function(*arguments)
    except socket.gaierror: return "no name"
    except OSError as error: return errno.errorcode[error.errno]
"""
_VISIT = """
for target in sys.argv[1:]:
    host, _, port = target.rpartition(":")
    connection = outcome(connect, host.strip("[]"), int(port))
    if connection in ("EACCES", "ECONNREFUSED"): print("refused")
    elif isinstance(connection, str): print(connection)
    else: print(outcome(lambda: read_all(connection).decode()))
"""


def client(code, network, *arguments, **fields):
    """A command that runs Python with the functions of `_PRELUDE`, under that list."""
    argv = python(_PRELUDE + textwrap.dedent(code), *arguments)
    return Command(argv, sandbox=Sandbox(network=network, **fields))


def run_client(*arguments, **fields):
    return run_sync(client(*arguments, **fields), text=True, timeout=30 * SLOWDOWN)


def visitor(network, targets, **fields):
    return client(_VISIT, network, *targets, **fields)


def assert_visits(network, expected, **fields):
    """`expected` maps "host:port" to the server's greeting, or to what went wrong."""
    result = run_sync(visitor(network, expected, **fields), text=True, timeout=30 * SLOWDOWN)
    assert dict(zip(expected, result.stdout.splitlines(), strict=True)) == expected
    return result


def make_certificate(folder, name):
    """Returns a certificate that is its own authority, and a server's context for it."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    argv = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    argv += ["-nodes", "-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}"]
    subprocess.run([*argv, "-out", certificate, "-keyout", key], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return certificate, context


class _Files(http.server.SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass


def files(folder, context=None):
    """For `World.serve`: serves a folder over HTTP, or with a `context` over HTTPS."""
    handle = partial(_Files, client_address=("", 0), server=None, directory=folder)

    def over_tls(connection):
        with context.wrap_socket(connection, server_side=True) as wrapped:
            handle(wrapped)

    return handle if context is None else over_tls
