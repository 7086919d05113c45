"""One optimizer, one step and one loop, for any task."""
