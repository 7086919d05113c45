"""`compare`: several models fine-tuned on the same tasks, beside baselines."""
