"""Probing, launching, waiting and signalling. Only this layer touches the C core."""
