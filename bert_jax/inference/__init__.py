"""Using a trained model: predictions, embeddings, mask filling and a look inside."""
