"""Starting a child, following it to its end, and joining it to its input and output."""
