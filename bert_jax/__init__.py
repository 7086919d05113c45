"""BERT pretraining in JAX and Flax."""
