"""Compiled programs that run a model over chunks of any lengths."""
