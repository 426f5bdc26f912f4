"""A server with an address: its socket, its clients, and its limits."""

import errno
import logging
import os
import signal
import socket
import stat
from contextlib import ExitStack
from pathlib import Path

import pytest

import aiochild
from aiochild import PIPE, ForkServer
from aiochild._forkserver.protocol import handshake, wire
from aiochild._kernel.native import lib
from tests.forkserver import functions
from tests.forkserver.support import (
    KEY,
    RawClient,
    fake_server,
    pids_from,
    read,
    signal_server,
)
from tests.support import SLOWDOWN, eventually, host_argv, in_host, needs_root, on_one_loop, on_time
from tests.support.processes import children_of, is_alive

pytestmark = on_one_loop


def with_time_limit(module, seconds):
    protocol = f"{wire.PACKAGE}._forkserver.protocol"
    return [module(f"from {protocol} import handshake; handshake.TIME_LIMIT = {seconds}")]


async def test_the_socket_has_mode_0600_as_soon_as_it_exists(shared, address):
    assert address.stat().st_mode == stat.S_IFSOCK | 0o600
    code = f"""
        from aiochild._forkserver.protocol.address import Listener
        path = {str(address.with_name("other"))!r}
        def look(frame, event, function):
            if event == "c_return" and function.__name__ == "bind":
                print(oct(os.stat(path).st_mode & 0o777))
        os.umask(0)
        sys.setprofile(look)
        Listener(path).close()
    """
    assert in_host(code) == "0o600\n"


async def test_a_stale_socket_is_replaced(address):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(address))
    async with (
        ForkServer(address=address, authkey=KEY),
        ForkServer.connect(address, authkey=KEY) as client,
    ):
        assert await client.call(int) == 0


@pytest.mark.parametrize("kind", ["server", "not yet listening", "file", "directory", "link"])
async def test_nothing_else_is_replaced(address, kind):
    with socket.socket(socket.AF_UNIX) as other:
        if kind == "file":
            address.write_text("precious")
        elif kind == "directory":
            address.mkdir()
        elif kind == "link":  # to a stale socket
            other.bind(f"{address}-target")
            other.close()
            address.symlink_to(f"{address}-target")
        else:
            other.bind(str(address))
            if kind == "server":
                other.listen()
        before = address.lstat()
        with pytest.raises(OSError, match="live socket or another kind of file") as info:
            await ForkServer(address=address, authkey=KEY).__aenter__()
        assert (info.value.errno, info.value.filename) == (errno.EADDRINUSE, str(address))
        assert address.lstat() == before


async def test_only_its_own_socket_is_removed_at_the_end(address):
    async with ForkServer(address=address, authkey=KEY):
        address.unlink()
        address.write_text("precious")
    assert address.read_text() == "precious"


async def test_clients_find_a_restarted_server_and_a_killed_ones_socket_is_removed(address):
    async with (
        ForkServer(address=address, authkey=KEY) as owner,
        ForkServer.connect(address, authkey=KEY) as client,
    ):
        signal_server(first := await client.call(os.getppid), signal.SIGKILL)
        await eventually(lambda: not is_alive(first))
        with pytest.raises(ConnectionRefusedError, match="cannot reach a fork server"):
            await client.call(int)
        second = await owner.call(os.getppid)
        assert second == await client.call(os.getppid) != first
        signal_server(second, signal.SIGKILL)
    assert not address.exists()


async def test_a_server_whose_key_holder_is_killed_is_replaced(shared, address):
    first = await shared.call(os.getppid)
    (holder,) = children_of(first)
    os.kill(holder, signal.SIGKILL)
    await eventually(lambda: not is_alive(first))
    second = await shared.call(os.getppid)
    async with ForkServer.connect(address, authkey=KEY) as client:
        assert await client.call(os.getppid) == second != first


async def test_a_key_of_any_length_works(address):
    key = os.urandom(2**20)
    async with ForkServer(address=address, authkey=key), ForkServer.connect(address, authkey=key):
        with pytest.raises(aiochild.AuthenticationError):
            await ForkServer.connect(address, authkey=key[:-1]).__aenter__()


async def test_a_client_that_dies_has_its_children_stopped_and_no_others(shared, address):
    code = f"""
        from tests.forkserver import functions
        async def main():
            async with aiochild.ForkServer.connect({str(address)!r}, authkey={KEY!r}) as server:
                await server.call(functions.nap_with_a_grandchild)
        go(main)
    """
    async with (
        shared.spawn(functions.nap, stdout=PIPE) as ours,
        aiochild.spawn(host_argv(code), stdout=PIPE) as client,
    ):
        pids = await pids_from(client)
        client.kill()
        await eventually(lambda: not any(map(is_alive, pids)))
        assert (await ours.stop()).signal == signal.SIGTERM


async def test_the_owners_leaving_ends_the_clients_children(address):
    async with ForkServer(address=address, authkey=KEY):
        client = await ForkServer.connect(address, authkey=KEY).__aenter__()
        child = await client.spawn(functions.nap, stdout=PIPE)
    async with child:
        assert (await child.wait()).signal == signal.SIGKILL
    await client.__aexit__(None, None, None)


async def test_a_child_inherits_nothing_of_the_server_or_of_other_clients(shared, address):
    async with ForkServer.connect(address, authkey=KEY) as client:
        with RawClient(address), open(os.devnull) as passed:
            other = await client.spawn(functions.nap, stdout=PIPE, pass_fds=[passed.fileno()])
            found = await shared.call(functions.descriptors)
            assert [name[:7] for number, name in found.items() if number > 2] == ["socket:"]
            async with shared.spawn(functions.nap, stdout=PIPE) as child:
                await pids_from(child)
                assert sorted(os.listdir(f"/proc/{child.pid}/fd")) == ["0", "1", "2"]
                child.kill()
    await other.aclose()


async def test_the_key_is_in_no_command_line_environment_repr_or_log(address, caplog):
    caplog.set_level(logging.DEBUG)
    async with ForkServer(address=address, authkey=KEY) as server:
        pid = await server.call(os.getppid)
        shown = [Path(f"/proc/{pid}/{name}").read_bytes() for name in ("cmdline", "environ")]
        shown += [server, ForkServer.connect(address, authkey=KEY), caplog.text]
        text = repr(shown)
    assert "aiochild-forkserver" in caplog.text
    assert KEY.decode() not in text and KEY.hex() not in text


@needs_root
async def test_each_end_refuses_another_user_whatever_the_mode(shared, address):
    address.parent.chmod(0o755)
    address.chmod(0o666)
    code = f"""
        import socket
        async def main():
            client = aiochild.ForkServer.connect({str(address)!r}, authkey={KEY!r})
            await run(["true"])  # It imports what the other user may be unable to read.
            os.seteuid(65534)
            with socket.socket(socket.AF_UNIX) as raw:
                raw.connect({str(address)!r})
                print(raw.recv(1))
            try:
                await client.__aenter__()
            except aiochild.AuthenticationError as error:
                print(error)
            os.seteuid(0)
        go(main)
    """
    assert in_host(code) == "b''\nthe other end runs as user 0, and not as 65534\n"


async def test_silent_and_slow_clients_delay_nobody_and_the_oldest_makes_way(address, module):
    async with ForkServer(with_time_limit(module, 600), address=address, authkey=KEY):
        with on_time(), ExitStack() as stack:
            count = handshake.MOST_STRANGERS
            oldest, slow, *_ = [stack.enter_context(RawClient(address)) for _ in range(count)]
            answer = slow.answer()
            slow.sendall(answer[:1])
            async with ForkServer.connect(address, authkey=KEY) as client:
                assert await client.call(int) == 0
            assert oldest.was_dropped()
            slow.sendall(answer[1:])
            assert len(read(slow, handshake.CONFIRMATION_SIZE)) == handshake.CONFIRMATION_SIZE


async def test_the_time_limit_binds_only_a_client_that_has_not_proved_the_key(address, module):
    limit = 0.5 * SLOWDOWN
    async with ForkServer(with_time_limit(module, limit), address=address, authkey=KEY):
        with RawClient(address) as proved:
            proved.log_in()
            with on_time(limit), RawClient(address) as slow:
                slow.sendall(slow.answer()[:-1])
                assert slow.was_dropped()
            assert proved.call(None) == [lib.AC_STARTED, lib.AC_EXITED, lib.AC_EMPTY]


async def test_a_client_gives_up_on_a_silent_server(address, monkeypatch):
    monkeypatch.setattr(handshake, "TIME_LIMIT", 0.1)
    with (
        fake_server(address, lambda connection: read(connection, 1)),
        on_time(0.1),
        pytest.raises(aiochild.AuthenticationError, match="did not finish the handshake"),
    ):
        await ForkServer.connect(address, authkey=KEY).__aenter__()


async def test_a_client_that_talks_nonsense_is_dropped_alone(shared, address):
    for nonsense in (b"\0", bytes([lib.AC_CALL])):  # no call, and one without descriptors
        with RawClient(address) as client:
            client.log_in()
            client.sendall(nonsense)
            assert client.was_dropped()
    assert await shared.call(int) == 0
