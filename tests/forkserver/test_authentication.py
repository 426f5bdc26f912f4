"""Whoever cannot prove the key gets nothing unpickled, and no descriptor kept."""

import os
import pickle
import socket
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiochild import AuthenticationError, ForkServer
from aiochild._forkserver.protocol.handshake import ANSWER_SIZE, CHALLENGE_SIZE, Handshake
from aiochild._forkserver.protocol.wire import SIZE_BYTES
from aiochild._kernel.native import lib
from tests.forkserver.support import KEY, RawClient, Tripwire, fake_server, read
from tests.support import on_one_loop

pytestmark = on_one_loop

WRONG_KEY = b"another key, of enough bytes"


@pytest.fixture
def tripwire(tmp_path):
    return Tripwire(tmp_path / "unpickled")


def assert_refused(client, answer, tripwire):
    """A call follows the answer, as if it had been accepted."""
    with suppress(ConnectionError):
        client.sendall(answer)
    if len(answer) >= ANSWER_SIZE:  # Wait, or the call would make any answer an oversized one.
        assert client.was_dropped()
    assert client.call(tripwire) == []
    with suppress(OSError):
        client.shutdown(socket.SHUT_WR)
    assert client.was_dropped() and not tripwire.path.exists()


# ---- The server's side


async def test_with_the_right_key_the_tripwire_does_go_off(shared, address, tripwire):
    with RawClient(address) as client:
        client.log_in()
        assert client.call(tripwire) == [lib.AC_STARTED, lib.AC_EXITED, lib.AC_EMPTY]
    assert tripwire.path.exists()


async def test_a_wrong_key(shared, address, tripwire):
    with pytest.raises(AuthenticationError, match="is authkey right"):
        await ForkServer.connect(address, authkey=WRONG_KEY).__aenter__()
    with RawClient(address) as client:
        assert_refused(client, client.answer(WRONG_KEY), tripwire)
    assert await shared.call(int) == 0


async def test_a_replayed_answer(shared, address, tripwire):
    with RawClient(address) as first, RawClient(address) as second:
        assert_refused(second, first.log_in(), tripwire)


async def test_a_truncated_or_missing_answer(shared, address, tripwire):
    for size in (0, 1, ANSWER_SIZE // 2, ANSWER_SIZE - 2):
        with RawClient(address) as client:
            assert_refused(client, client.answer()[:size], tripwire)


async def test_an_oversized_answer_is_dropped_at_once_though_it_begins_right(
    shared, address, tripwire
):
    for excess in (b"", pickle.dumps(tripwire), bytes(20_000)):
        with RawClient(address) as client:
            assert client.call(tripwire, prefix=client.answer() + excess) == []
            assert client.was_dropped() and not tripwire.path.exists()


async def test_arbitrary_bytes(shared, address, tripwire):
    pid = await shared.call(os.getppid)
    held = set(os.listdir(f"/proc/{pid}/fd"))

    @settings(max_examples=200)
    @given(
        st.integers(0, ANSWER_SIZE - 8),  # how much of a right answer comes first
        st.binary(max_size=200) | st.just(pickle.dumps(tripwire)),
    )
    def feed(kept, data):
        with RawClient(address) as client:
            assert_refused(client, client.answer()[:kept] + data, tripwire)

    feed()
    assert set(os.listdir(f"/proc/{pid}/fd")) <= held
    assert await shared.call(os.getppid) == pid


# ---- The client's side


async def assert_client_refuses(address, serve, message, tripwire):
    """After `serve`, the server sends a reply as if all were well."""

    def serve_and_go_on(connection):
        with suppress(ConnectionError):
            serve(connection)
            reply = pickle.dumps(tripwire)
            connection.sendall(len(reply).to_bytes(SIZE_BYTES) + reply)
        return read(connection, 1)

    with (
        fake_server(address, serve_and_go_on) as heard,
        pytest.raises(AuthenticationError, match=message),
    ):
        async with ForkServer.connect(address, authkey=KEY) as client:
            await client.call(int)
    assert heard == [b""] and not tripwire.path.exists()


def pretend(confirm, key=WRONG_KEY):
    def serve(connection):
        ours = Handshake(key, server_pid=os.getpid(), client_pid=os.getpid())
        connection.sendall(ours.challenge())
        connection.sendall(confirm(ours, read(connection, ANSWER_SIZE)))

    return serve


async def test_the_pretender_does_pass_with_the_right_key(address):
    def serve(connection):
        pretend(Handshake.confirm, KEY)(connection)
        return read(connection, 1)

    with fake_server(address, serve):
        async with ForkServer.connect(address, authkey=KEY) as client:
            assert repr(client).endswith(", running>")


async def test_a_server_that_does_not_know_the_key(address, tripwire):
    def confirm_anyway(ours, answer):
        with pytest.raises(AuthenticationError):
            ours.confirm(answer)
        return ours._proof(b"server")

    await assert_client_refuses(address, pretend(confirm_anyway), "did not prove", tripwire)


async def test_the_clients_own_proof_reflected(address, tripwire):
    reflect = pretend(lambda _, answer: answer[-32:])
    await assert_client_refuses(address, reflect, "did not prove", tripwire)


async def test_a_replayed_confirmation(address, tripwire):
    ours, said = Handshake(KEY, server_pid=os.getpid(), client_pid=os.getpid()), []

    def serve(connection):
        connection.sendall(ours.challenge())
        answer = read(connection, ANSWER_SIZE)
        said.append(ours.confirm(answer))
        connection.sendall(said[0])

    with fake_server(address, serve):
        async with ForkServer.connect(address, authkey=KEY):
            address.unlink()
    await assert_client_refuses(address, serve, "did not prove", tripwire)


async def test_a_relayed_answer(shared, address, tripwire):
    def relay(connection):
        with RawClient(address) as onward:
            connection.sendall(onward.challenge)
            assert_refused(onward, read(connection, ANSWER_SIZE), tripwire)

    await assert_client_refuses(address.with_name("relay"), relay, "did not prove", tripwire)


@pytest.mark.parametrize(
    ("challenge", "message"),
    [
        (bytes(20_000), "not an aiochild fork server"),
        (b"aiochild" + bytes(CHALLENGE_SIZE - 8), "another version"),
    ],
    ids=["oversized", "another version"],
)
async def test_a_strange_challenge_gets_no_answer(address, tripwire, challenge, message):
    await assert_client_refuses(address, lambda peer: peer.sendall(challenge), message, tripwire)


@pytest.mark.parametrize(
    "serve",
    [
        lambda connection: connection.sendall(Handshake(KEY).challenge()[:-1]),
        pretend(lambda ours, answer: ours.confirm(answer)[:-1], KEY),
    ],
    ids=["challenge", "confirmation"],
)
async def test_a_truncated_message_from_the_server(address, serve):
    with fake_server(address, serve), pytest.raises(AuthenticationError, match=r"hung up|refused"):
        await ForkServer.connect(address, authkey=KEY).__aenter__()
