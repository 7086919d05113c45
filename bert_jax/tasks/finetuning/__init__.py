"""The fine-tuning tasks. Each file or folder here is one, under the name that `--task` takes."""
