"""How the relay carries a connection, where it draws its limits, and how it ends."""

import asyncio
import os
import queue
import resource
import signal
import socket
import struct
import threading
import time
import tracemalloc

import anyio
import pytest

import aiochild
from aiochild import PIPE, Denial
from aiochild._network import names, relay
from tests.conftest import LOOPS
from tests.network.support import (
    assert_visits,
    client,
    on_each_mechanism,
    on_one_mechanism,
    run_client,
)
from tests.network.world import NAME_SERVER, PRIVATE, echo
from tests.support import SLOWDOWN, on_time
from tests.support.processes import is_alive, wait_until

INDEX = "index.example.org"
MIB = 2**20
# Sends its pid, and then as much as every buffer on the way will hold. Prints how much that was.
FILL = """
(connection := connect(sys.argv[1], 80)).send(b"%10d" % os.getpid())
connection.settimeout(0.1)
sent = 0
try:
    while True: sent += connection.send(bytes(1 << 20))
except TimeoutError: print(sent)
"""


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(MIB), b""))


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def outcomes_at(world, port, first=lambda connection: None):
    """A server that reads to the end, and queues what it read or what it raised."""
    outcomes = queue.Queue()

    def handle(connection):
        try:
            first(connection)
            outcomes.put(read_all(connection))
        except OSError as error:
            outcomes.put(type(error))

    world.serve(port, handle)
    return lambda: outcomes.get(timeout=20 * SLOWDOWN)


@on_each_mechanism
def test_half_closes_pass_both_ways(world):
    world.serve(80, lambda connection: connection.sendall(read_all(connection).upper()))
    outcome = outcomes_at(world, 443, lambda connection: connection.shutdown(socket.SHUT_WR))
    code = """
    (first := connect(sys.argv[1], 80)).sendall(b"question")
    first.shutdown(socket.SHUT_WR)
    print(read_all(first), read_all(second := connect(sys.argv[1], 443)))
    second.sendall(b"after your end")
    """
    assert run_client(code, [INDEX], INDEX).stdout == "b'QUESTION' b''\n"
    assert outcome() == b"after your end"


@on_each_mechanism
def test_resets_pass_both_ways_after_the_last_words(world):
    world.serve(80, lambda each: (each.recv(1), each.sendall(b"sorry"), reset(each)))
    outcome = outcomes_at(world, 443, lambda connection: connection.sendall(b"!"))
    code = """
    (first := connect(sys.argv[1], 80)).send(b"?")
    print(first.recv(9), outcome(first.recv, 9))
    (second := connect(sys.argv[1], 443)).recv(1)
    second.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    """
    assert run_client(code, [INDEX], INDEX).stdout == "b'sorry' ECONNRESET\n"
    assert outcome() is ConnectionResetError


@on_each_mechanism
def test_a_server_that_is_down_is_a_reset_and_no_denial():
    assert assert_visits([INDEX], {f"{INDEX}:80": "ECONNRESET"}).denials == ()


@on_one_mechanism
def test_both_directions_flow_at_once_in_bounded_memory(world):
    world.serve(80, echo)
    code = """
    import hashlib, threading
    connection, data, seen = connect(sys.argv[1], 80), os.urandom(1 << 20) * 16, hashlib.sha1()
    threading.Thread(target=lambda: (connection.sendall(data), connection.shutdown(1))).start()
    while chunk := connection.recv(8192):
        seen.update(chunk)
    print(seen.digest() == hashlib.sha1(data).digest())
    """
    tracemalloc.start()
    assert run_client(code, [INDEX], INDEX).stdout == "True\n"
    assert tracemalloc.get_traced_memory()[1] < 3 * MIB


@on_each_mechanism
def test_what_a_child_wrote_just_before_its_exit_arrives(world):
    def wait_for_exit(connection):
        pid = int(connection.recv(10))
        wait_until(lambda: not is_alive(pid), 20 * SLOWDOWN)
        time.sleep(0.1)  # in which a relay that did not wait would close

    outcome = outcomes_at(world, 80, wait_for_exit)
    assert int(run_client(FILL, [INDEX], INDEX).stdout) == len(outcome())


@on_one_mechanism
def test_a_server_that_takes_nothing_gets_a_reset_in_the_end(world, monkeypatch):
    monkeypatch.setattr(relay, "_STALL_TIME", 0.1)
    has_returned = threading.Event()
    outcome = outcomes_at(world, 80, lambda _: has_returned.wait(60))
    with on_time():
        run_client(FILL, [INDEX], INDEX)
    has_returned.set()
    assert outcome() is ConnectionResetError


@on_each_mechanism
def test_a_cancelled_call_takes_its_connections_with_it(world, loop_name):
    is_connected = threading.Event()
    outcome = outcomes_at(world, 80, lambda _: is_connected.set())
    command = client("connect(sys.argv[1], 80).recv(1)", [INDEX], INDEX)

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(aiochild.run, command)
            while not is_connected.is_set():
                await anyio.sleep(0.005)
            group.cancel_scope.cancel()

    backend, options = LOOPS[loop_name]
    anyio.run(main, backend=backend, backend_options=options)
    assert outcome() == b""


@on_one_mechanism
def test_ctrl_c_ends_run_sync_in_the_middle_of_a_download(world):
    def flood(connection):
        connection.sendall(bytes(16 * MIB))
        os.kill(os.getpid(), signal.SIGINT)
        while True:
            connection.sendall(bytes(MIB))

    world.serve(80, flood)
    code = "connection = connect(sys.argv[1], 80)\nwhile connection.recv(1 << 20): pass"
    with pytest.raises(KeyboardInterrupt):
        run_client(code, [INDEX], INDEX)


@on_one_mechanism
def test_a_look_up_that_hangs_holds_up_neither_the_loop_nor_the_end(world):
    may_answer = threading.Event()
    world.before_answer = lambda _: may_answer.wait(60)

    async def main():
        async with aiochild.spawn(client("connect(sys.argv[1], 80)", [INDEX], INDEX)) as child:
            while not world.asked:
                await asyncio.sleep(0.005)
            await child.stop()
        assert asyncio.all_tasks() == {asyncio.current_task()}

    os.environ["RES_OPTIONS"] = "timeout:30"
    with on_time():
        asyncio.run(main())
    may_answer.set()


MANY = """
held = []
def is_served():
    held.append(connection := connect(sys.argv[1], 80))
    return connection.send(b"x") and connection.recv(1) == b"x"
print(sum(outcome(is_served) is True for _ in range(int(sys.argv[2]))), flush=True)
"""


@on_each_mechanism
def test_two_hundred_connections_at_once_and_a_quick_refusal_past_the_limit(world, monkeypatch):
    world.serve(80, echo)
    monkeypatch.setattr(relay, "MOST_CONNECTIONS", 200)
    assert run_client(MANY, [PRIVATE], PRIVATE, "210").stdout == "200\n"


@on_one_mechanism
def test_a_child_cannot_use_up_the_hosts_descriptors(world):
    world.serve(80, echo)
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (400, hard))
    command = client(MANY + "os.read(0, 1)", [PRIVATE], PRIVATE, "300")

    async def main():
        async with aiochild.spawn(command, stdin=PIPE, stdout=PIPE) as child:
            assert 20 < int(await child.stdout.receive()) < 150
            assert len(os.listdir("/proc/self/fd")) < 310
            await child.stop()

    asyncio.run(main())


@on_one_mechanism
def test_the_number_of_names_is_bounded(world, monkeypatch):
    monkeypatch.setattr(names, "MOST_NAMES", 1)
    world.serve(80)
    expected = {f"{INDEX}:80": f"{PRIVATE}:80", "other.example.org:80": "no name"}
    assert_visits([INDEX, "other.example.org"], expected)
    assert set(world.asked) == {INDEX}


@on_each_mechanism
def test_nonsense_for_the_name_server_harms_only_its_own_connection(world):
    world.serve(80)
    code = r"""
    head = struct.pack("!6H", 1, 0x100, 1, 0, 0, 0)
    def ask(message, size=None):
        connection = connect(sys.argv[1], 53)
        connection.sendall((size or len(message)).to_bytes(2) + message)
        return outcome(connection.recv, 999) not in (b"", "ECONNRESET")
    nonsense = [b"", b"x", head, head + b"\xc0\x0c\0\1\0\1", b"\xff" * 99, head + b"\x3f" * 999]
    print(any(map(ask, nonsense)), ask(b"", 65535))
    print(ask(head + b"\1*\4\x1b[m\xff\3a.\n\0\0\1\0\1"))
    for message in nonsense:
        outcome(socket.socket(type=socket.SOCK_DGRAM).sendto, message, (sys.argv[1], 53))
    print(read_all(connect(sys.argv[2], 80)))
    """
    result = run_client(code, [INDEX], NAME_SERVER, INDEX)
    assert result.stdout == f"False False\nTrue\nb'{PRIVATE}:80'\n"
    assert result.denials == (Denial("resolve", r"\042.\027[m\255.a\.\010"),)


@on_one_mechanism
def test_a_start_that_fails_leaves_nothing():
    with pytest.raises(FileNotFoundError):
        aiochild.run_sync(["/no/such/program"], sandbox=aiochild.Sandbox(network=[INDEX]))


@on_each_mechanism
def test_the_program_inherits_none_of_the_relays_sockets():
    assert run_client("print(os.listdir('/proc/self/fd'))", [INDEX]).stdout == f"{list('0123')}\n"
