"""Cloud TPU: the catalogue of slices, the planner and the launcher."""
