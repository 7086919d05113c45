"""BigBird (Zaheer et al. 2020): BERT's block with block-sparse attention."""

from bert_jax.interop.families import HeadNames
from bert_jax.interop.families.bert import Bert


class BigBird(Bert):
    name, model_type, class_prefix = "big-bird", "big_bird", "BigBird"
    fixed = {key: value for key, value in Bert.fixed.items() if key != "feed_forward"}
    keys = Bert.keys | {"block_size": "block_size", "random_blocks": "num_random_blocks"}
    activation = "hidden_act", "gelu_new"
    activations = "gelu", "gelu_tanh"  # Its heads would use any other too, and ours do not.
    defaults = Bert.defaults | {"block_size": 64, "random_blocks": 3}
    required = {"attention_type": "block_sparse", "use_bias": True, "rescale_embeddings": False}
    required |= {"is_decoder": False}
    pretraining = Bert.pretraining | {"pooler": "bert.pooler"}
    heads = Bert.heads | {
        "sequence": HeadNames("gelu", "classifier.dense", output="classifier.out_proj"),
        "span": HeadNames(
            "feed_forward",
            norm="qa_classifier.output.LayerNorm",
            output="qa_classifier.qa_outputs",
            feed_forward=("qa_classifier.intermediate.dense", "qa_classifier.output.dense"),
        ),
    }
    token_keys = {"pad_token_id": "pad", "bos_token_id": "cls", "eos_token_id": "sep", "sep_token_id": "sep"}
