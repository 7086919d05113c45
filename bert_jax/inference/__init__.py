"""Using a trained model: predictions, vectors, search, generated text, mask filling and activations."""
