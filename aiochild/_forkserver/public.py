"""The fork server's classes that the package names, some only so that a pickle can."""

from .._kernel.forked import ServerLost
from .caller.client import ForkServer
from .caller.pickling import ChildTraceback
from .caller.pool import FinishedCall, Pool
from .protocol.handshake import AuthenticationError
from .protocol.outcomes import Unpicklable

__all__ = [
    "AuthenticationError",
    "ChildTraceback",
    "FinishedCall",
    "ForkServer",
    "Pool",
    "ServerLost",
    "Unpicklable",
]

for _name in __all__:
    globals()[_name].__module__ = "aiochild"
