"""Loopback stand-ins for the Google services that bert-jax talks to."""
