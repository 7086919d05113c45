from bert_jax.progress import quietly as quietly
