"""Parses the fields that we need of a SentencePiece `.model` file, which is a protocol buffer.

The sentencepiece package has generated classes, but they refuse any protobuf older than the one that
generated them, such as the one that Apache Beam installs.
"""

from typing import Any

UNIGRAM, BPE = 1, 2  # Values of `trainer.model_type`.
NORMAL, UNKNOWN, CONTROL = 1, 2, 3  # Values of a piece's `type`.

# The fields that we read, with the numbers that SentencePiece gives them.
_SCHEMA = """
name: "model.proto"
message_type { name: "Piece"
  field { name: "piece" number: 1 type: TYPE_STRING }
  field { name: "score" number: 2 type: TYPE_FLOAT }
  field { name: "type" number: 3 type: TYPE_INT32 default_value: "1" } }
message_type { name: "Trainer"
  field { name: "input" number: 1 type: TYPE_BYTES label: LABEL_REPEATED }
  field { name: "model_prefix" number: 2 type: TYPE_BYTES }
  field { name: "seed_sentencepieces_file" number: 54 type: TYPE_BYTES }
  field { name: "model_type" number: 3 type: TYPE_INT32 default_value: "1" }
  field { name: "treat_whitespace_as_suffix" number: 24 type: TYPE_BOOL }
  field { name: "byte_fallback" number: 35 type: TYPE_BOOL } }
message_type { name: "Normalizer"
  field { name: "normalization_rule_tsv" number: 6 type: TYPE_BYTES }
  field { name: "precompiled_charsmap" number: 2 type: TYPE_BYTES }
  field { name: "add_dummy_prefix" number: 3 type: TYPE_BOOL default_value: "true" }
  field { name: "remove_extra_whitespaces" number: 4 type: TYPE_BOOL default_value: "true" } }
message_type { name: "Model"
  field { name: "pieces" number: 1 type: TYPE_MESSAGE type_name: ".Piece" label: LABEL_REPEATED }
  field { name: "trainer" number: 2 type: TYPE_MESSAGE type_name: ".Trainer" }
  field { name: "normalizer" number: 3 type: TYPE_MESSAGE type_name: ".Normalizer" } }
"""


def parse_model(content: bytes) -> Any | None:
    """The model, or None if the bytes are something else."""
    from google.protobuf import descriptor_pb2, message, message_factory, text_format

    schema = text_format.Parse(_SCHEMA, descriptor_pb2.FileDescriptorProto())
    try:
        model = message_factory.GetMessages([schema])["Model"].FromString(content)
    except message.DecodeError:
        return None
    return model if model.HasField("trainer") and any(p.type == UNKNOWN for p in model.pieces) else None


def without_paths(model: Any) -> bytes:
    """The file's content. Its trainer recorded local paths in it, which an export must not pass on."""
    for field in ("input", "model_prefix", "seed_sentencepieces_file"):
        model.trainer.ClearField(field)
    model.normalizer.ClearField("normalization_rule_tsv")
    return bytes(model.SerializeToString())
