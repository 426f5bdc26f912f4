"""What the relay of `Sandbox(network=[...])` costs, beside a direct connection.

    python -m tests.benchmarks --only relay

The server is on the loopback, in a process of its own. Each isolation is measured by a new host.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

import aiochild
from aiochild import Sandbox

ROOT = Path(__file__).parents[2]
MIB = 2**20
# Each client asks for a number of bytes.
SERVER = """
import socket, threading
def serve(connection):
    with connection:
        left = int(connection.recv(99))
        while left:
            left -= connection.send(block[:left])
block = memoryview(bytes(1 << 20))
server = socket.create_server(("127.0.0.1", 0), backlog=1024)
print(server.getsockname()[1], flush=True)
while True:
    threading.Thread(target=serve, args=server.accept()[:1]).start()
"""
CLIENT = """
import socket, sys, time
port, count, size = map(int, sys.argv[1:])
began, buffer, received = time.perf_counter(), bytearray(1 << 20), 0
connections = [socket.create_connection(("127.0.0.1", port)) for _ in range(count)]
for connection in connections:
    connection.send(b"%d" % size)
for connection in connections:
    while got := connection.recv_into(buffer):
        received += got
assert received == count * size
print(time.perf_counter() - began)
"""


def seconds(port, network, count, size):
    argv = [sys.executable, "-S", "-c", CLIENT, str(port), str(count), str(size)]
    return float(aiochild.run_sync(argv, sandbox=Sandbox(network=network)).stdout)


def start_seconds(network):
    began = time.perf_counter()
    aiochild.run_sync(["/bin/true"], sandbox=Sandbox(network=network))
    return time.perf_counter() - began


def peak_memory():
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def in_turns(measure, networks, rounds):
    taken = [[measure(network) for network in networks] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*taken, strict=True)]


def measure_here(port, rounds):
    listed, under = [f"localhost:{port}"], f'under `"{aiochild.features().isolation}"`'
    seconds(port, listed, 1, MIB)
    before = peak_memory()
    ours, direct = in_turns(lambda x: seconds(port, x, 1, 1024 * MIB), [listed, True], rounds)
    yield (
        f"Download 1 GiB through the relay, {under}",
        f"{1024 / ours:,.0f} MiB/s; the host grows by {(peak_memory() - before) / MIB:.1f} MiB",
        f"direct {1024 / direct:,.0f} MiB/s",
        f"{direct / ours:.2f}x direct",
    )
    ours, direct = in_turns(lambda x: seconds(port, x, 200, 64 * 1024), [listed, True], rounds)
    yield (
        "... 200 connections at once, of 64 KiB each",
        f"{ours * 1e3:,.0f} ms",
        f"direct {direct * 1e3:,.0f} ms",
        f"{direct / ours:.2f}x direct",
    )
    ours, closed = in_turns(start_seconds, [["example.org"], False], 40 * rounds)
    share = f"{closed / ours:.2f}x `network=False`"
    yield "... one at a time, with a list", f"{ours * 1e6:,.0f} µs", "", share


def rows(rounds):
    with subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE) as server:
        try:
            port = server.stdout.readline().decode().strip()
            for isolation in ("namespaces", "supervisor"):
                argv = [sys.executable, "-m", __name__, port, str(rounds)]
                variables = os.environ | {"AIOCHILD_ISOLATION": isolation}
                yield from json.loads(subprocess.check_output(argv, cwd=ROOT, env=variables))
        finally:
            server.kill()


if __name__ == "__main__":
    from aiochild._kernel.sandbox import isolation

    can_run = isolation.obstacle(os.environ["AIOCHILD_ISOLATION"]) is None
    print(json.dumps(list(measure_here(*map(int, sys.argv[1:]))) if can_run else []))
