"""Checks that are too slow or need too much for CI. docs/contributing.md lists them."""
