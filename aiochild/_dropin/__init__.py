"""asyncio's own subprocess interface, on our engine."""

from .loops import install, new_event_loop, uninstall

__all__ = ["install", "new_event_loop", "uninstall"]
