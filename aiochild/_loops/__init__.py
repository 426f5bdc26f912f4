"""The little that we need from an event loop. This layer knows nothing of processes."""
