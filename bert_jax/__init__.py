"""BERT pretraining in JAX and Flax.

The names in `__init__.pyi` are the whole public API, and keep working from release to release. Each is
imported on first use, so that `import bert_jax` loads neither JAX nor TensorFlow.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
