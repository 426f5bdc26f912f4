"""What runs in the process that makes the calls."""
