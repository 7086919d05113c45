"""CamemBERT (Martin et al. 2020): RoBERTa under another name, whose weights keep RoBERTa's prefix."""

from bert_jax.interop.families.roberta import Roberta


class Camembert(Roberta):
    name, class_prefix = "camembert", "Camembert"
