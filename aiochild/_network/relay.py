"""One child's relay. It makes the connections that the child's list allows, and no others."""

from __future__ import annotations

import ipaddress
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial

from .._kernel import fds
from .._kernel.plan import Plan
from .._kernel.sandbox import isolation
from .._kernel.sandbox.network import Address, Route
from .._loops.scope import Scope
from .._model.maps import Variables
from .._model.sandbox import Action, parse_destination
from . import host_files, proxy, sockets, variables
from .access import PROXY, Access, Endpoint
from .entrances import NamespaceEntrance, SupervisorEntrance
from .names import Names, Refused
from .tunnel import Tunnel, dial

MOST_CONNECTIONS = 512  # at once, with the questions to the name server

_DNS_PORT = 53
# Once the tree has ended: how long a server may take none of what the tree sent it.
_STALL_TIME = 5.0
_HURRIED_TIME = 0.1  # how long it has for all of that, if the child was stopped


def prepare(network: Iterable[str]) -> Callable[[Scope, Plan], Relay]:
    """Reads the host's files, so call it in a thread. Returns the maker of a child's relay."""
    hosts, name_servers = host_files.read_name_service()
    access = Access(map(parse_destination, network), hosts)
    return partial(Relay, access, name_servers)


class Relay:
    """Its owner calls `open` after the launch, `catch_up` after each poll of the process,
    `wind_down` once the tree has ended, and `close` in any case."""

    def __init__(
        self, access: Access, name_servers: list[Address], scope: Scope, plan: Plan
    ) -> None:
        """Adds to `plan` what leads the child here. Errors of ours go to `scope`."""
        self._access = access
        self._scope = scope.nested(reports_errors=True)
        self._loop = scope.loop
        self._own = [PROXY, *(Endpoint(server, _DNS_PORT) for server in name_servers)]
        self._tunnels: set[Tunnel] = set()
        self._unserved: set[Tunnel] = set()  # Their tasks have yet to begin, and may never.
        self._jobs = 0
        self._ended_at: float | None = None

        routes = [Route(ipaddress.ip_network(host), port) for host, port in self._own]
        routes = list(dict.fromkeys(routes + access.routes()))
        has_namespace = isolation.current() == "namespaces"
        _set_variables(plan, access, has_udp=has_namespace)
        plan.confirm_exec()  # Otherwise the keeper's first messages would wait to be read.
        self._entrance = (
            NamespaceEntrance(self._scope, plan, routes, name_servers)
            if has_namespace
            else SupervisorEntrance(plan, routes)
        )

    # ---- For the owner

    def open(self, record_denial: Callable[[Action, str], None]) -> None:
        self._deny = record_denial
        self._names = Names(self._scope, self._access, record_denial)
        self._entrance.open(self)

    def catch_up(self) -> None:
        self._entrance.catch_up(is_last=False)

    def wind_down(self, *, in_a_hurry: bool) -> bool:
        """Returns True once nothing is left. Until then, call it again now and then.

        A program may exit as soon as it has written, and trust the kernel to deliver. So we go on
        until each server has all that was sent to it.
        """
        now = self._loop.now()
        if self._ended_at is None:
            self._ended_at = now
            self._entrance.catch_up(is_last=True)
            self._entrance.close()
        last_sent = [each.last_sent for each in self._tunnels if each.owes_server]
        if last_sent and in_a_hurry and now < self._ended_at + _HURRIED_TIME:
            return False
        if last_sent and not in_a_hurry and now < max(self._ended_at, *last_sent) + _STALL_TIME:
            return False
        self._scope.cancel_tasks()
        return not self._scope.has_tasks

    def close(self) -> None:
        """Ends it all. A task that is left closes its connections when the loop next runs it."""
        self._entrance.close()
        self._scope.cancel_tasks()
        while self._unserved:
            sockets.reset(self._unserved.pop().child)

    # ---- For the entrance

    def take_connection(self, endpoint: Endpoint, connection: fds.Fd) -> None:
        if self._jobs >= MOST_CONNECTIONS or sockets.is_one_too_many(connection):
            sockets.reset(connection)
            return
        tunnel = Tunnel(self._loop, connection)
        self._tunnels.add(tunnel)
        self._unserved.add(tunnel)
        self._start(partial(self._serve, self._access.named(endpoint), tunnel))

    def take_question(self, packet: bytes, reply: Callable[[bytes], object]) -> None:
        async def answer() -> None:
            if (message := await self._names.answer(packet)) is not None:
                reply(message)

        if self._jobs < MOST_CONNECTIONS:
            self._start(answer)

    def note_refusal(self, endpoint: Endpoint) -> None:
        self._deny("connect", str(self._access.named(endpoint)))

    # ---- Serving

    def _start(self, job: Callable[[], Awaitable[None]]) -> None:
        async def run() -> None:
            try:
                with suppress(OSError):  # It ends that one connection.
                    await job()
            finally:
                self._jobs -= 1

        self._jobs += 1
        self._scope.start(run)

    async def _serve(self, endpoint: Endpoint, tunnel: Tunnel) -> None:
        if tunnel not in self._unserved:
            return
        self._unserved.remove(tunnel)
        try:
            if endpoint == PROXY:
                await proxy.serve(self._loop, tunnel, self._reach)
            elif endpoint in self._own and not self._access.allows(endpoint):
                tunnel.owes_server = False
                await self._names.serve(tunnel.child)
            else:
                await tunnel.run(await self._reach(endpoint))
        except (Refused, OSError):
            sockets.reset(tunnel.child)
        finally:
            self._tunnels.discard(tunnel)
            tunnel.child.close()

    async def _reach(self, endpoint: Endpoint) -> fds.Fd:
        """Every connection of the relay's is made here, to the very addresses that were checked."""
        if not self._access.allows(endpoint):
            self.note_refusal(endpoint)
            raise Refused
        if isinstance(endpoint.host, str):
            addresses = await self._names.resolve(endpoint.host)
        else:
            addresses = self._access.addresses_behind(endpoint)
        return await dial(self._loop, addresses, endpoint.port)


def _set_variables(plan: Plan, access: Access, *, has_udp: bool) -> None:
    """What the caller has set with `extra_env` stays as it is."""
    inherited = plan.environment.variables
    changes = variables.for_resolver(inherited, has_udp=has_udp)
    chosen = {name.lower() for name in plan.command.extra_env or ()}
    for name, value in variables.for_proxy(inherited, access).items():
        if name.lower() not in chosen:
            changes[name] = value
    plan.environment = plan.environment.changed(Variables(changes))
