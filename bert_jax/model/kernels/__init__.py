"""Attention for TPUs in Pallas. It gives what `attention.attend` gives, with no [seq, seq] array in memory."""
