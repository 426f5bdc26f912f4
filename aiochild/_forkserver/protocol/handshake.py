"""The mutual proof of the key that opens every connection. It does no I/O.

    server: banner, nonce        client: nonce, proof        server: proof

Each message has one fixed size, so a stranger's bytes are compared and never parsed.
"""

from __future__ import annotations

import hmac
import os
import struct
import sys

SHORTEST_KEY = 16
TIME_LIMIT = 5.0
MOST_STRANGERS = 128  # connections that have not yet proved the key

_NONCE_SIZE = _PROOF_SIZE = 32
_PROTOCOL = 3  # Raise it when a message changes, or `struct ac_plan` does.
_NAME = b"aiochild"
# Pickled code is good for one version of Python only.
_BANNER = _NAME + bytes([_PROTOCOL, *sys.version_info[:2]])

CHALLENGE_SIZE = len(_BANNER) + _NONCE_SIZE
ANSWER_SIZE = _NONCE_SIZE + _PROOF_SIZE
CONFIRMATION_SIZE = _PROOF_SIZE


class AuthenticationError(Exception):
    """One end of a connection to a shared fork server did not prove that it has the key.

    Entering the block of `ForkServer.connect` raises it for a wrong `authkey`, for a server of
    another user or another version, and for one that does not answer within 5 seconds.
    """


def check_key(key: object) -> bytes:
    if not isinstance(key, (bytes, bytearray, memoryview)):
        raise TypeError(f"authkey must be bytes, not {type(key).__name__}")
    if len(checked := bytes(key)) < SHORTEST_KEY:
        raise ValueError(f"authkey needs at least {SHORTEST_KEY} bytes: use os.urandom(32)")
    return checked


def new_nonce() -> bytes:
    return os.urandom(_NONCE_SIZE)


def challenge(nonce: bytes) -> bytes:
    """The server's first message, which needs no key."""
    return _BANNER + nonce


class Handshake:
    """One end's part. The pids are those that the kernel gives, or 0 on an unnamed socket.

    The nonces defeat a replay, the role a reflection, and the pids a relay.
    """

    def __init__(
        self, key: bytes, *, server_pid: int = 0, client_pid: int = 0, nonce: bytes = b""
    ) -> None:
        self._key = key
        self._pids = struct.pack("!ii", server_pid, client_pid)
        self._nonce = nonce or new_nonce()
        self._nonces = b""  # the server's, then the client's

    def _proof(self, role: bytes) -> bytes:
        return hmac.digest(self._key, _BANNER + role + self._nonces + self._pids, "sha256")

    # ---- The server

    def challenge(self) -> bytes:
        return challenge(self._nonce)

    def confirm(self, answer: bytes) -> bytes:
        self._nonces = self._nonce + answer[:_NONCE_SIZE]
        if not hmac.compare_digest(answer[_NONCE_SIZE:], self._proof(b"client")):
            raise AuthenticationError("the client did not prove that it has the key")
        return self._proof(b"server")

    # ---- The client

    def answer(self, challenge: bytes) -> bytes:
        if len(challenge) != CHALLENGE_SIZE or not challenge.startswith(_NAME):
            raise AuthenticationError("what answered is not an aiochild fork server")
        if not challenge.startswith(_BANNER):
            raise AuthenticationError("the fork server runs another version of Python or aiochild")
        self._nonces = challenge[len(_BANNER) :] + self._nonce
        return self._nonce + self._proof(b"client")

    def verify(self, confirmation: bytes) -> None:
        if not hmac.compare_digest(confirmation, self._proof(b"server")):
            raise AuthenticationError("the fork server did not prove that it has the key")
