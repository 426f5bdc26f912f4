"""Probing, launching, process handles and containment. Synchronous; knows no event loop."""
