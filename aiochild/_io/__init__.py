"""A child's standard streams, on our side. This layer knows nothing of processes."""
