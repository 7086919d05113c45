"""FLOPs, memory and the mesh layout that follow from a config. Imports no JAX."""
