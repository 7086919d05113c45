"""The encoder and its heads. Start reading at `encoder.py`."""
