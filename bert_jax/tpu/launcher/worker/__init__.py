"""The agent that runs on every TPU worker, and the bucket protocol that it shares with the launcher.

It must report a failed install and release the TPU, so it cannot depend on the install. It is sent alone,
as a zip, to the image's system Python: the standard library of Python 3.8 and relative imports only.
"""
