"""Metrics, baselines, and one evaluator for each protocol. Nothing here runs a model."""
