"""From text files to batches: readers, the token store, packing and masking."""
