"""The public functions and classes: thin, and mostly docstrings and types."""
