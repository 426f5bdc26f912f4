"""Plain values. This layer knows nothing of the others."""

from typing import TYPE_CHECKING

# Annotations and checks name these through the package, so that only their users load them.
if TYPE_CHECKING:
    from .limits import Limits as Limits
    from .sandbox import Sandbox as Sandbox
else:

    def __getattr__(name: str) -> type:
        if name == "Limits":
            from .limits import Limits as found
        elif name == "Sandbox":
            from .sandbox import Sandbox as found
        else:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = found
        return found
