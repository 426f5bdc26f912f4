"""Both ends of the protocol, played by the test against servers and clients of its own."""

import marshal
import os
import pickle
import socket
import sys
import threading
from contextlib import asynccontextmanager, contextmanager, suppress

import anyio
import pytest

from aiochild import Command
from aiochild._forkserver.protocol import handshake, wire
from aiochild._forkserver.protocol.address import peer_pid
from aiochild._kernel.forked import encode
from aiochild._kernel.native import lib
from aiochild._kernel.plan import Plan
from tests.support import SLOWDOWN, eventually
from tests.support.processes import children

KEY = b"the right key, of enough bytes"
PATIENCE = 20 * SLOWDOWN

# The caller's loop and the backend do not bear on each other here, so each appears once.
on_each_loop_and_backend = [
    pytest.mark.anyio,
    pytest.mark.usefixtures("backend"),
    pytest.mark.parametrize(
        ("loop_name", "backend"),
        [("asyncio", "clone"), ("uvloop", "clone3"), ("trio", "vfork")],
        indirect=True,
    ),
]


class Tripwire:
    """Unpickling it makes a directory."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def read(connection, size):
    """Fewer bytes only if the other end hangs up."""
    data = b""
    with suppress(ConnectionResetError):
        while len(data) < size and (chunk := connection.recv(size - len(data))):
            data += chunk
    return data


class RawClient(socket.socket):
    def __init__(self, address):
        super().__init__(socket.AF_UNIX)
        self.settimeout(PATIENCE)
        self.connect(str(address))
        self.challenge = read(self, handshake.CHALLENGE_SIZE)

    def answer(self, key=KEY):
        ours = handshake.Handshake(key, server_pid=peer_pid(self), client_pid=os.getpid())
        return ours.answer(self.challenge)

    def log_in(self):
        """Returns the answer that was accepted."""
        self.sendall(answer := self.answer())
        assert len(read(self, handshake.CONFIRMATION_SIZE)) == handshake.CONFIRMATION_SIZE
        return answer

    def was_dropped(self):
        return read(self, 1) == b""

    def call(self, argument, *, prefix=b""):
        """Sends a sound call. Returns when every copy of its channel is closed, with the news."""
        call = pickle.dumps((id, (argument,), []))
        plan = Plan(Command(["id"], env={}))
        plan.contain_as("group", new_group=True)
        channel, servers_end = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        data, childs_end = socket.socketpair()
        with channel, data:
            with servers_end, childs_end, suppress(ConnectionError):
                opening = wire.framed(marshal.dumps((wire.SPAWN, b"", sys.path)))
                data.sendall(b"".join([encode(plan), *opening, *wire.framed(call)]))
                attached = [servers_end.fileno(), childs_end.fileno()]
                socket.send_fds(self, [prefix + bytes([lib.AC_CALL])], attached)
            channel.settimeout(PATIENCE)
            messages = iter(lambda: channel.recv(999), b"")
            return [int.from_bytes(message[:4], sys.byteorder) for message in messages]


@contextmanager
def fake_server(address, serve):
    """Runs `serve(connection)` for one client. Gives a list, which gets what that returns."""
    outcome = []

    def accept():
        with listener.accept()[0] as connection:
            connection.settimeout(PATIENCE)
            outcome.append(serve(connection))

    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        listener.bind(str(address))
        listener.listen()
        (thread := threading.Thread(target=accept)).start()
        try:
            yield outcome
        finally:
            thread.join()


def signal_server(pid, number):
    assert pid in children()
    os.kill(pid, number)


async def attempt(call):
    """Its value, or what it raised."""
    try:
        return await call
    except Exception as error:
        return error


@asynccontextmanager
async def meanwhile(*calls):
    """Begins the calls in order. The list that it gives has their outcomes after the block."""

    async def one(index, task_status):
        task_status.started()
        outcomes[index] = await attempt(calls[index])

    outcomes = [None] * len(calls)
    async with anyio.create_task_group() as group:
        for index in range(len(calls)):
            await group.start(one, index)
        yield outcomes


async def hanging_in(folder):
    """The worker and the grandchild of `functions.hang`, once they run."""
    await eventually(lambda: os.listdir(folder))
    (name,) = os.listdir(folder)
    os.rmdir(folder / name)
    return [int(word) for word in name.split()]


async def pids_from(child):
    return [int(word) for word in (await child.stdout.receive_until(b"\n")).split()]
