"""`selftest`: checks a new machine or slice before it is trusted with a run."""
