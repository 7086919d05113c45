"""Changes to a model. Each is a function from a `Pretrained` to a `Pretrained`, and needs no registry.

Every command that takes a model takes the result.
"""
