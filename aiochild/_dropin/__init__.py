"""asyncio's own subprocess interface, on our engine."""
