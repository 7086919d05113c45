"""BERT pretraining in JAX and Flax.

The names in `__init__.pyi` are the whole public API, and keep working from release to release. Each is
imported on first use, so that `import bert_jax` loads neither JAX nor TensorFlow.
"""

import lazy_loader

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    """A function whose packages are missing says so when it is called, so that `help` and `*` still work."""
    try:
        return _load(name)
    except ModuleNotFoundError as error:
        from bert_jax.installs import missing

        if (refusal := missing(f"`{name}`", error)) is None:
            raise

    def refuse(*args: object, **options: object) -> None:
        raise refusal

    return refuse
