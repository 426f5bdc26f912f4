"""The handshake, without a server."""

import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiochild import AuthenticationError
from aiochild._forkserver.protocol.handshake import ANSWER_SIZE, CHALLENGE_SIZE, Handshake
from tests.forkserver.support import KEY


def test_a_servers_proof_does_not_pass_as_a_clients():
    server, client = Handshake(KEY), Handshake(KEY)
    answer = client.answer(server.challenge())
    client.verify(confirmation := server.confirm(answer))
    with pytest.raises(AuthenticationError):
        server.confirm(answer[:32] + confirmation)


@pytest.mark.parametrize("pids", [{"server_pid": 7}, {"client_pid": 7}])
def test_the_proof_covers_each_pid(pids):
    server = Handshake(KEY, **pids)
    with pytest.raises(AuthenticationError):
        server.confirm(Handshake(KEY).answer(server.challenge()))


def test_every_bit_of_an_answer_counts():
    server = Handshake(KEY)
    answer = int.from_bytes(Handshake(KEY).answer(server.challenge()))
    for bit in range(8 * ANSWER_SIZE):
        with pytest.raises(AuthenticationError):
            server.confirm((answer ^ 1 << bit).to_bytes(ANSWER_SIZE))
    assert server.confirm(answer.to_bytes(ANSWER_SIZE))


def test_a_server_of_the_first_release_is_turned_away():
    challenge = b"aiochild" + bytes([1, *sys.version_info[:2]]) + bytes(32)
    with pytest.raises(AuthenticationError, match="another version"):
        Handshake(KEY).answer(challenge)


@settings(max_examples=200)
@given(st.integers(0, CHALLENGE_SIZE), st.binary(max_size=60), st.binary(max_size=60))
def test_arbitrary_bytes_never_satisfy_a_client(kept, challenge, confirmation):
    client = Handshake(KEY)
    with pytest.raises(AuthenticationError):
        client.answer(Handshake(KEY).challenge()[:kept] + challenge)
        client.verify(confirmation)
