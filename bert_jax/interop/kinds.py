"""All that differs between kinds of model when they are exported or imported. The formats take it from here.

An embedder has no class here: it is a model with no task's head that declares sentence-transformers modules.
"""

from dataclasses import replace
from types import ModuleType
from typing import Any

from bert_jax.config import Head, ModelConfig
from bert_jax.config.embedder import RerankerConfig
from bert_jax.errors import InputError
from bert_jax.installs import needing
from bert_jax.interop import sentence_modules
from bert_jax.interop.client_examples import Served, beside_transformers
from bert_jax.interop.families import Family, Names, Settings, Tensors, family_of
from bert_jax.interop.generation_config import read_generation, write_generation
from bert_jax.interop.usage import IN_SENTENCE_TRANSFORMERS, Usage, in_transformers
from bert_jax.model.weights import Weight
from bert_jax.pretrained import Pretrained
from bert_jax.run_folder.folder import RunFolder
from bert_jax.storage.files import Path
from bert_jax.tasks.kinds import Kind, can_rerank, kind_of
from bert_jax.tasks.task import default_length, head_from_hf, model_of
from bert_jax.tokenization import Tokenizer

Metadata = dict[str, Any]  # An export's bert_jax.json. It is empty for a model from another library.


class EncoderExport:
    """An encoder with any pretraining heads. The other kinds change what differs."""

    optional_parts: tuple[str, ...] = "pooler", "mlm", "lm", "nsp", "rtd"  # Those that a file may lack.

    def __init__(self, model: Pretrained) -> None:
        self.model, self.config, self.family = model, model.config, family_of(model.config)

    # Its names in transformers and on the Hub.

    @property
    def class_suffix(self) -> str:
        """What follows `AutoModel` in the name of the class that loads it."""
        return "ForMaskedLM" if "mlm" in self.model.heads else ""

    def architecture(self, family: Family) -> str:
        is_pretraining = "rtd" in self.model.heads or (self.class_suffix and self.model.pairs != "none")
        return family.class_prefix + ("ForPreTraining" if is_pretraining else self.class_suffix or "Model")

    @property
    def pipeline_tag(self) -> str:
        if self.model.embedder:
            return "sentence-similarity"
        return "fill-mask" if "mlm" in self.model.heads else "feature-extraction"

    @property
    def pretraining_tag(self) -> str:
        """The task of a pretraining run's scores, which are on masked tokens even for an embedder."""
        return "fill-mask" if self.model.embedder else self.pipeline_tag

    @property
    def usage(self) -> Usage:
        model, tag = self.model, self.pipeline_tag
        main = (
            IN_SENTENCE_TRANSFORMERS
            if model.embedder
            else in_transformers(model, tag, f"AutoModel{self.class_suffix}")
        )
        return main._replace(examples=[*main.examples, *beside_transformers(self.served)])

    @property
    def served(self) -> Served:
        settings = self.model.vector_settings
        is_plain = not (settings.dense or settings.dimensions) and settings.pooling in (("mean",), ("cls",))
        return Served(
            self.pipeline_tag,
            self.class_suffix,
            output=self.onnx_states[-1],
            has_modules=self.model.embedder is not None,
            plain_pooling=settings.pooling[0] * is_plain,
            pools_prompt=settings.pool_prompt,
        )

    # Its weights.

    def weights(self, config: ModelConfig) -> dict[str, Weight]:
        """All that a file of this kind may hold: here, every pretraining head that the family has."""
        parts = {"encoder", *(name.partition(".")[0] for name in self.family.pretraining)}
        weights = _shapes().with_pretraining_heads(config)
        return {name: weight for name, weight in weights.items() if name.partition(".")[0] in parts}

    @property
    def head_names(self) -> Names:
        return {}

    @property
    def onnx_states(self) -> tuple[str, ...]:
        """The outputs of an ONNX graph beside those of a head."""
        return "last_hidden_state", *["sentence_embedding"] * bool(self.model.embedder)

    # Writing it.

    def unscaled(self) -> Pretrained:
        """The same model for libraries that do not rescale a head's outputs."""
        return self.model

    def with_modules(self, seq_len: int) -> Pretrained:
        """The model, declaring to sentence-transformers the settings under which it runs here."""
        settings = self.model.vector_settings
        settings = settings.model_copy(update={"seq_len": settings.seq_len or seq_len})
        return replace(self.model, embedder=settings)

    @property
    def config_fields(self) -> Settings:
        """What it adds to its family's config.json."""
        return {}

    @property
    def reranker_settings(self) -> RerankerConfig | None:
        """For an ONNX export, which has no weights from which to tell that it reranks."""
        return None

    @property
    def tokenizer(self) -> Tokenizer:
        return self.model.tokenizer

    @property
    def tokenizer_options(self) -> dict[str, Any]:
        """For `Tokenizer.save`."""
        return {"trim_offsets": self.tokenizer.separators == 2}  # As RoBERTa's does.

    def write_declarations(self, folder: Path) -> None:
        """Adds the files that go beside config.json and the weights."""
        if self.model.embedder:  # The modules must state a length.
            seq_len = self.model.embedder.seq_len or default_length(self.model, None)
            embedder = self.model.embedder.model_copy(update={"seq_len": seq_len})
            sentence_modules.write_embedder(self.model, embedder, folder)

    # Reading it. `self.model` is what has been read so far.

    @property
    def spare_pieces(self) -> int:
        """How many of the tokenizer's last pieces may lack an embedding."""
        return 0

    def read_head(self, stored: Settings, metadata: Metadata) -> Head | None:
        exported = metadata.get("head")
        if (head := head_from_hf(stored, self.model.name, (exported or {}).get("task"))) is None:
            return None
        activation = self.family.heads[model_of(head).head_kind].activation
        pooling = self.family.read_pooling(stored, self.model.name)
        return head.restored(exported).model_copy(update={"activation": activation, "pooling": pooling})

    def with_weights(self, params: Tensors, folder: Path, stored: Settings, metadata: Metadata) -> Pretrained:
        # `architectures` may name a head that the file lacks, so the weights decide.
        parts = {name.partition(".")[0] for name in params}
        # A head of the token table alone has no weight of its own, so there only the class tells.
        is_tied = self.config.lm_head == "tied" and "ForMaskedLM" in str(stored.get("architectures"))
        parts |= {"mlm"} if "lm" in parts or is_tied else set()
        heads = tuple(part for part in ("mlm", "rtd") if part in parts)
        if parts >= {"pooler", "nsp"} and (pairs := metadata.get("pairs", self.family.pairs)) != "none":
            heads += (pairs,)
        return replace(self.model, params=params, heads=heads)

    def read_modules(self, folder: Path) -> Pretrained:
        if self.model.head or not (folder / sentence_modules.MODULES_FILE).exists():
            return self.model
        embedder, weights = sentence_modules.read_embedder(self.model, folder)
        return replace(self.model, embedder=embedder, params=self.model.params | weights)


class TunedExport(EncoderExport):
    """An encoder with a task's head. Its names come from the task's model."""

    def __init__(self, model: Pretrained) -> None:
        super().__init__(model)
        assert model.head is not None
        self.task = model_of(model.head)

    @property
    def class_suffix(self) -> str:
        return self.task.hub.architecture

    def architecture(self, family: Family) -> str:
        name = super().architecture(family)
        if self.task.head_kind in family.without_class:
            raise InputError(
                f"transformers has no {name}, so it could not load this model. Use `export --format onnx`."
            )
        return name

    @property
    def pipeline_tag(self) -> str:
        return self.task.hub.pipeline_tag

    @property
    def served(self) -> Served:
        head, reranker, tag = self.task.head, self.model.reranker, self.pipeline_tag
        # An imported cross-encoder has the head of a regression, and no columns.
        ranks = tag == "text-ranking" or bool(reranker and not head.columns and not head.labels)
        return Served(
            tag,
            self.class_suffix,
            output="logits" + ".sigmoid()" * bool(reranker and reranker.activation == "sigmoid"),
            reads_pairs=ranks or len(head.columns) == 2,
            has_pipeline=self.task.per_token or (len(head.labels) > 1 and len(head.columns) < 2),
            ranks=ranks,
        )

    def weights(self, config: ModelConfig) -> dict[str, Weight]:
        return _shapes().with_task_head(config, self.task)

    @property
    def head_names(self) -> Names:
        layers = self.family.heads[self.task.head_kind]
        return {
            "head.dense": layers.dense,
            "head.norm": layers.norm,
            "head.feed_forward.input": layers.feed_forward[0],
            "head.feed_forward.output": layers.feed_forward[1],
            "head.output": layers.output,
        }

    def unscaled(self) -> Pretrained:
        """The head's mean and spread go into its output layer."""
        head, params = self.task.head, self.model.params
        kernel, bias = (params[f"head.output.{name}"] * head.spread for name in ("kernel", "bias"))
        output = {"head.output.kernel": kernel, "head.output.bias": bias + head.mean}
        plain = head.model_copy(update={"mean": 0.0, "spread": 1.0})
        return replace(self.model, params=params | output, head=plain)

    def with_modules(self, seq_len: int) -> Pretrained:
        return replace(self.model, reranker=self.model.reranker or RerankerConfig(seq_len=seq_len))

    @property
    def config_fields(self) -> Settings:
        return self.task.to_hf()

    @property
    def reranker_settings(self) -> RerankerConfig | None:
        return (self.model.reranker or RerankerConfig()) if can_rerank(self.model) else None

    @property
    def tokenizer(self) -> Tokenizer:
        """A tagger is trained on each word as it is after a space."""
        return super().tokenizer.with_prefix_space() if self.task.head_kind == "token" else super().tokenizer

    @property
    def tokenizer_options(self) -> dict[str, Any]:
        return {"trim_offsets": True} if self.task.per_token else super().tokenizer_options

    def write_declarations(self, folder: Path) -> None:
        super().write_declarations(folder)
        if not self.task.per_token:  # Clients then cut a long text where `predict` does.
            sentence_modules.set_length(folder, self.task.head.seq_len)
        if self.model.reranker:
            sentence_modules.write_reranker(self.model, self.model.reranker, self.task.outputs, folder)

    def read_modules(self, folder: Path) -> Pretrained:
        if not can_rerank(self.model):
            return self.model
        reranker = sentence_modules.read_reranker(self.model, self.task.outputs, folder)
        return replace(self.model, reranker=reranker)


class GenerativeExport(EncoderExport):
    """A decoder or an encoder-decoder. It has the same layers, fine-tuned or not."""

    optional_parts = ()

    @property
    def spare_pieces(self) -> int:
        """Some fine-tuned BARTs have dropped the mask token's embedding, which is the last."""
        return int(self.tokenizer.roles.get("mask") == self.config.vocab_size)

    @property
    def class_suffix(self) -> str:
        return "ForCausalLM" if self.config.causal else "ForSeq2SeqLM"

    def architecture(self, family: Family) -> str:
        return family.language_model

    @property
    def pipeline_tag(self) -> str:
        return "text-generation" if self.config.causal else "text2text-generation"

    def weights(self, config: ModelConfig) -> dict[str, Weight]:
        return _shapes().of_language_model(config)

    @property
    def tokenizer_options(self) -> dict[str, Any]:
        template = " ".join([*["cls"] * self.config.start_token, "$A", *["sep"] * (not self.config.causal)])
        is_like_roberta = self.tokenizer.separators == 2 or not self.config.causal
        return {"template": template, "trim_offsets": is_like_roberta}

    def write_declarations(self, folder: Path) -> None:
        write_generation(self.model, folder)
        super().write_declarations(folder)

    def read_head(self, stored: Settings, metadata: Metadata) -> Head | None:
        return Head.model_validate(metadata["head"]) if metadata.get("head") else None

    def with_weights(self, params: Tensors, folder: Path, stored: Settings, metadata: Metadata) -> Pretrained:
        rules = read_generation(self.model, folder, stored)
        return replace(self.model, params=params, heads=("lm",), generation=rules)


_CLASSES: dict[Kind, type[EncoderExport]] = {
    "encoder": EncoderExport,
    "embedder": EncoderExport,
    "fine-tuned": TunedExport,
    "generative": GenerativeExport,
}


def export_kind(model: Pretrained) -> EncoderExport:
    return _CLASSES[kind_of(model)](model)


def with_inherited(model: Pretrained, run: RunFolder) -> Pretrained:
    """Adds the pooling, dense layers or generation rules of the model that a pretraining run began from."""
    kept = run.metadata()
    dense = run.embedder_weights() if kept.embedder and kept.embedder.dense else {}
    return replace(
        model,
        params=model.params | dense,
        embedder=kept.embedder,
        unsupported=kept.unsupported_modules,
        generation=kept.generation or model.generation,
    )


def _shapes() -> ModuleType:
    """It needs JAX, and reading an ONNX export does not need it."""
    with needing("A model that is no ONNX export"):
        from bert_jax.interop import weight_shapes

    return weight_shapes
