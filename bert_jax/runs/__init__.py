"""A run: its request, the config that this resolves to, opening its folder, and training in it."""
