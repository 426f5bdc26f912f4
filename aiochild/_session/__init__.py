"""Shell sessions. docs/internals.md says how the parts fit together."""
