"""Plain values. This layer knows nothing of the others."""
