"""The regular expressions in the tokenizers that we train. None joins two words."""

# Controls, soft hyphens, zero-width spaces, direction marks and byte-order marks. Not the joiners U+200C
# and U+200D, which BERT's cleaning removes and which are part of Persian and Indic spelling.
INVISIBLE = (
    r"[\x00-\x08\x0e-\x1f\x7f\u0080-\u0084\u0086-\u009f"
    r"\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]"
)
# Only the accents of Latin, Greek and Cyrillic. Marks in other scripts are vowels and tones.
ACCENTS = r"[\u0300-\u036f]"
# WordPiece takes cubic time in a word's length, and gives up on long ones. Longer runs are cut instead.
LONGEST_WORD = 400
LONG_RUN = rf"\S{{{LONGEST_WORD}}}"
# The words within which byte-level BPE merges. GPT-2's pattern cuts a word at every vowel sign and tone mark.
BYTE_LEVEL_WORD = (
    rf" ?[\p{{L}}\p{{M}}\u200c\u200d]{{1,{LONGEST_WORD}}}| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)|\s+"
)
