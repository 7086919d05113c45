"""Products that are written for one kind of processor: flash attention for TPUs, and matmuls for CPUs."""
