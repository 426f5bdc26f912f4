"""Looks the listed names up for the child, and answers the child's DNS questions."""

from __future__ import annotations

import math
import socket
from collections.abc import Callable, Sequence
from functools import partial

import dns.exception
import dns.message
import dns.opcode
import dns.rdtypes.IN.A  # dnspython would load this and `dns.update` later, on the loop.
import dns.rrset
import dns.update
from dns.rcode import Rcode
from dns.rdatatype import RdataType

from .._kernel import fds
from .._kernel.sandbox.network import Address
from .._loops.scope import Scope
from .._loops.threads import in_thread
from .._model.sandbox import Action
from . import sockets
from .access import LOOPBACKS, Access, parse_host

LONGEST_QUESTION = 4096
MOST_NAMES = 4096  # that one child may look up

_MOST_THREADS = 8
_ANSWER_LIFE, _FAILURE_LIFE = 30, 1  # seconds until a name is looked up again
_NO_SUCH_NAME = (socket.EAI_NONAME, socket.EAI_NODATA)


class Refused(Exception):
    """The sandbox does not allow that. The denial has been recorded."""


class _Lookup:
    """One question to the host's name service, which all who want that name share."""

    addresses: Sequence[Address] = ()
    error: tuple[object, ...] | None = None  # as the arguments of an `OSError`
    expires = math.inf  # while it is under way


class Names:
    """A name that the list does not allow is never looked up, so it cannot leave the machine."""

    def __init__(self, scope: Scope, access: Access, deny: Callable[[Action, str], None]) -> None:
        self._scope = scope
        self._access = access
        self._deny = deny
        self._lookups: dict[str, _Lookup] = {}
        self._threads = 0

    # ---- The real addresses

    async def resolve(self, name: str) -> Sequence[Address]:
        """The addresses to which `name` leads and may lead. Raises `Refused` or an `OSError`."""
        if self._access.ports_of(name):
            found = await self._look_up(name)
            if allowed := [each for each in found if self._access.may_lead(name, each)]:
                return allowed
        self._deny("resolve", name)
        raise Refused

    async def _look_up(self, name: str) -> Sequence[Address]:
        lookup = self._lookups.get(name)
        if lookup is None and len(self._lookups) >= MOST_NAMES:
            raise socket.gaierror(socket.EAI_FAIL, f"a sandbox may look up {MOST_NAMES} names")
        if lookup is None or lookup.expires < self._scope.loop.now():
            lookup = self._lookups[name] = _Lookup()
            self._scope.start(partial(self._ask_host, name, lookup))
        await self._scope.until(lambda: lookup.expires < math.inf)
        if lookup.error is not None:
            raise OSError(*lookup.error)
        return lookup.addresses

    async def _ask_host(self, name: str, lookup: _Lookup) -> None:
        await self._scope.until(lambda: self._threads < _MOST_THREADS)
        self._threads += 1
        try:
            lookup.addresses = await in_thread(self._scope.loop, partial(_ask, name), None)
        except OSError as error:
            lookup.error = error.args
        finally:
            self._threads -= 1
        life = _ANSWER_LIFE if lookup.error is None else _FAILURE_LIFE
        lookup.expires = self._scope.loop.now() + life

    # ---- The child's name server

    async def serve(self, connection: fds.Fd) -> None:
        """Answers DNS over TCP, until the child closes the connection or speaks nonsense."""
        sockets.send_without_delay(connection)
        while True:
            size = int.from_bytes(await self._read(connection, 2))
            if not 0 < size <= LONGEST_QUESTION:
                return
            if (answer := await self.answer(await self._read(connection, size))) is None:
                return
            await sockets.send(self._scope.loop, connection, len(answer).to_bytes(2) + answer)

    async def _read(self, connection: fds.Fd, size: int) -> bytes:
        """Exactly `size` bytes, or none if the connection ends first."""
        data = b""
        while len(data) < size:
            if not (more := await sockets.receive(self._scope.loop, connection, size - len(data))):
                return b""
            data += more
        return data

    async def answer(self, packet: bytes) -> bytes | None:
        """The reply to a DNS message, or None if that is not one question."""
        try:
            query = dns.message.from_wire(packet, question_only=True)
            if query.opcode() != dns.opcode.QUERY or len(query.question) != 1:
                return None
            reply = dns.message.make_response(query, recursion_available=True)
        except dns.exception.DNSException:
            return None
        question = query.question[0]
        # `to_text` escapes all odd bytes but the star, which would make a denial a wildcard.
        name = question.name.to_text(omit_final_dot=True).lower().replace("*", r"\042")
        code, address = await self._address_for(name)
        reply.set_rcode(code)
        if address is not None and question.rdtype == RdataType.A:
            record = dns.rrset.from_text(question.name, _ANSWER_LIFE, "IN", "A", str(address))
            reply.answer.append(record)
        return reply.to_wire()

    async def _address_for(self, name: str) -> tuple[Rcode, Address | None]:
        if name == "localhost":
            return Rcode.NOERROR, LOOPBACKS[0]
        if name.endswith((".in-addr.arpa", ".ip6.arpa")):  # No item of a list could allow these.
            return Rcode.NXDOMAIN, None
        try:
            await self.resolve(name)
        except Refused:
            return Rcode.NXDOMAIN, None
        except OSError as error:
            return Rcode.NXDOMAIN if error.errno in _NO_SUCH_NAME else Rcode.SERVFAIL, None
        address = self._access.stand_in(name)
        return Rcode.SERVFAIL if address is None else Rcode.NOERROR, address


def _ask(name: str) -> list[Address]:
    found = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
    hosts = dict.fromkeys(parse_host(str(entry[4][0])) for entry in found)
    return [host for host in hosts if not isinstance(host, str)]
