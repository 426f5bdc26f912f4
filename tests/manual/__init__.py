"""Checks that are too slow or need too much for CI. docs/CONTRIBUTING.md lists them."""
