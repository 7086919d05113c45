"""Attention for TPUs in Pallas: what `attention.attend` gives, with no [seq, seq] array in memory."""
