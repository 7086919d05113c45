"""A task lives in one file or folder. Code elsewhere does not ask which task or kind of model it has."""

import ast
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import get_args

import pytest

import bert_jax
from bert_jax.config import Head
from bert_jax.config.task import TASK_NAMES
from bert_jax.tasks.kinds import Kind
from bert_jax.tasks.task import head_from_hf, model_of, task_named

PACKAGE = Path(bert_jax.__file__).parent
TASKS = PACKAGE / "tasks/finetuning"
# The words are also a field of TensorBoard's records, an axis of weights, a command and an argument.
HOMONYMS = {("metrics.py", "tag")}
WORDS = {"embed", "rerank"}


@cache
def tree_of(path):
    return ast.parse(path.read_text())


def mentions(path):
    """The tasks that a file names in a string of its own, or imports."""
    for node in ast.walk(tree_of(path)):
        if isinstance(node, ast.Constant):
            yield node.value
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("bert_jax.tasks.finetuning"):
            yield from node.module.split(".")[3:4] or [alias.name for alias in node.names]


def test_nothing_outside_the_tasks_names_or_imports_one():
    others = [p for p in PACKAGE.rglob("*.py") if TASKS not in p.parents or p == TASKS / "__init__.py"]
    found = {(path.name, name) for path in others for name in mentions(path) if name in TASK_NAMES}
    # tasks/task.py names the task under which an encoder-decoder with no head is scored.
    assert {x for x in found if x[1] not in WORDS} <= HOMONYMS | {("task.py", "seq2seq")}
    assert not [p for p in others for word in WORDS if f"finetuning.{word}" in p.read_text()]
    assert "qa" in mentions(Path(__file__))


def test_the_names_are_known_without_importing_jax_or_any_task():
    code = (
        "import sys; from bert_jax.cli.main import build_parser; build_parser();"
        "print([name for name in sys.modules if name.startswith(('jax', 'bert_jax.tasks'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
    assert {"classify", "regress", "qa", "tag"} <= set(TASK_NAMES)


def test_an_export_of_a_cross_encoder_is_told_from_a_regression_by_what_it_recorded():
    stored = {"architectures": ["BertForSequenceClassification"], "id2label": {"0": "relevance"}}
    assert head_from_hf(stored, "model").task == "regress"
    assert head_from_hf(stored, "model", "rerank").task == "rerank"
    assert head_from_hf(stored | {"id2label": {"0": "a", "1": "b"}}, "model", "rerank").task == "classify"


@pytest.mark.parametrize("task", sorted({*TASK_NAMES} - WORDS - {"seq2seq"}))
def test_each_task_alone_recognises_its_own_export(task):
    model = model_of(Head(task=task, labels=() if task_named(task).model.fixed_outputs else ("a", "b", "c")))
    stored = model.to_hf() | {"architectures": ["Bert" + model.hub.architecture]}
    stored["id2label"] = {str(number): name for number, name in stored.get("id2label", {}).items()}
    assert head_from_hf(stored, "model") == model.head
    rivals = [
        x for name in TASK_NAMES if (x := task_named(name).model).hub.architecture == model.hub.architecture
    ]
    assert [rival for rival in rivals if rival.accepts(model.hub.problem_type, model.outputs)] == [
        type(model)
    ]


def test_an_unknown_task_is_refused_with_the_known_ones(tmp_path):
    with pytest.raises(bert_jax.InputError, match=r"task\.name is 'ner', but it should be 'classify', "):
        bert_jax.finetune("ner", "model", train=[], dev=[], out=tmp_path)


# Who asks whether a model generates or searches.

MAY_ASK = {"inference/models.py", "interop/kinds.py"}  # Each has a class for each kind of model.
NAMES = {
    *(*TASK_NAMES, *get_args(Kind), "decoder", "encoder-decoder", "reranker"),
    *("text-generation", "text2text-generation", "sentence-similarity", "text-ranking"),
}
ARCHITECTURE = {"causal", "decoder_layers", "has_cross_attention", "rms_norm"}
# To use one of these at all is to ask, since its answer could be handed on as an argument.
FLAGS = {*ARCHITECTURE, "generates", "searches", "language_model"}
FLAGS |= {"kind_of", "can_rerank", "scores_pairs", "relevant_class"}
# These may be read and handed on, but not tested or compared.
PARTS = {"embedder", "reranker", "generation", "stacks", "usual_objective"}
# By the start of their paths, the files that may use some of those words.
EXEMPT = [
    # They build, size or name the architecture, of which the mask and the second stack are parts.
    (("model/", "sizing/", "config/model.py", "config/attention.py"), ARCHITECTURE),
    (("interop/families/",), ARCHITECTURE),
    (("interop/formats/onnx/graph.py",), {"rms_norm"}),  # It restates the norm, which EuroBERT has too.
    # Only a generative model reaches them. They tell a decoder from an encoder-decoder.
    (("data/framing.py", "engines/generation.py", "inference/generator.py"), {"causal", "decoder_layers"}),
    (("interop/generation_config.py",), {"causal"}),
    # It is the generation of a TPU.
    (("sizing/memory.py", "tpu/"), {"generation"}),
]
# It supplies the default settings, and its callers do the same with either.
DEFAULT = "pretrained.py", "self.embedder or EmbedderConfig()"


@cache
def kind_classes():
    """The classes of the two files that may ask, of the tasks and their parts, and of declarations.

    `WholeBatchLoss` is not among them: it belongs to the training step, and says that a loss compares rows.
    """
    paths = [*(PACKAGE / x for x in MAY_ASK), *TASKS.rglob("*.py"), *(PACKAGE / "tasks/parts").glob("*.py")]
    names = {x.name for path in paths for x in tree_of(path).body if isinstance(x, ast.ClassDef)}
    names |= {getattr(task_named(x), part).__name__ for x in TASK_NAMES for part in ("loss", "evaluator")}
    names |= {"Embedder", "Generator", "CrossEncoder", "GenerationEngine", "LanguageModel", "EmbeddingModel"}
    return names | {"EmbedderConfig", "RerankerConfig", "Generation"}


def word_of(node):
    """The last name in `a.b`, `b`, `a["b"]` or `getattr(a, "b")`."""
    match node:
        case ast.Attribute(attr=word) | ast.Name(id=word) | ast.Subscript(slice=ast.Constant(word)):
            return word
        case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(word), *_]):
            return word


def operands(node, assigned):
    """The values that an expression tests. A variable stands for what the file assigns to it."""
    match node:
        case ast.BoolOp(values=inner) | ast.Tuple(inner) | ast.List(inner) | ast.Set(inner):
            pass
        case ast.Call(ast.Name("bool" | "len" | "any" | "all" | "type"), inner):
            pass
        case ast.UnaryOp(operand=one) | ast.NamedExpr(value=one) | ast.Starred(one):
            inner = [one]
        case ast.Compare(left, _, others):
            inner = [left, *others]
        case ast.Name(name) if name in assigned:
            return operands(assigned[name], {key: x for key, x in assigned.items() if key != name})
        case _:
            return [node]
    return [x for part in inner for x in operands(part, assigned)]


def is_record(node):
    """A tuple of more than constants, such as a cache's key. Testing it tests none of its members."""
    return isinstance(node, ast.Tuple) and not all(isinstance(x, ast.Constant) for x in node.elts)


def conditions(node):
    """The expressions on which a node decides."""
    match node:
        case ast.If(test) | ast.IfExp(test) | ast.While(test) | ast.Assert(test) | ast.Match(test):
            return [test]
        case ast.BoolOp(values=values):
            return values[:-1]
        case ast.comprehension(ifs=tests):
            return tests
        case ast.Compare() | ast.UnaryOp(ast.Not()) | ast.Call(ast.Name("bool")):
            return [node]
    return []


def questions(tree, file):
    """Each as its form and its source."""
    nodes, found = list(ast.walk(tree)), set()
    exempt = {word for paths, words in EXEMPT if file.startswith(paths) for word in words}
    assignments = (x for x in nodes if isinstance(x, ast.Assign) and isinstance(x.targets[0], ast.Name))
    assigned = {x.targets[0].id: x.value for x in assignments if not is_record(x.value)}
    for node in nodes:
        forms, compared, classes = [], [], []
        match node:
            case ast.Compare():
                compared = classes = operands(node, assigned)
            case ast.MatchValue(value):
                compared = [value]
            case ast.Call(ast.Attribute(attr="startswith" | "endswith"), [value]):
                compared = operands(value, assigned)
            case ast.Call(ast.Name("isinstance" | "issubclass"), [_, value]) | ast.MatchClass(value):
                classes = [x for part in operands(value, assigned) for x in ast.walk(part)]
        constants = {x.value for x in compared if isinstance(x, ast.Constant)}
        if constants & NAMES or ("lm" in constants and "heads" in map(word_of, compared)):
            forms.append("name")
        if kind_classes() & {word_of(x) for x in classes if isinstance(x, ast.Name | ast.Attribute)}:
            forms.append("isinstance")
        values = [
            x for test in conditions(node) for x in operands(test, assigned) if not isinstance(x, ast.Name)
        ]
        is_used = isinstance(node, ast.Attribute | ast.Call) and word_of(node) in FLAGS - exempt
        is_called = isinstance(node, ast.Call) and word_of(node.func) in FLAGS
        if is_used or is_called or (PARTS - exempt) & set(map(word_of, values)):
            forms.append("flag")
        found |= {(form, ast.unparse(node).partition("\n")[0]) for form in forms}
    return {(form, source) for form, source in found if (file, source) != DEFAULT}


@cache
def askers():
    files = {path.relative_to(PACKAGE).as_posix(): path for path in PACKAGE.rglob("*.py")}
    found = {file: questions(tree_of(x), file) for file, x in files.items() if not file.startswith("tasks/")}
    return {file: asked for file, asked in found.items() if asked}


def check_at_most_two_ask(found):
    assert len(found) <= 2, {file: asked for file, asked in found.items() if file not in MAY_ASK}


def test_at_most_two_files_outside_the_tasks_ask_whether_a_model_generates_or_searches():
    check_at_most_two_ask(askers())
    assert askers().keys() == MAY_ASK


PLANTED = {
    "name": [
        "if model.head.task == 'embed': pass",
        "if config.task.name in ('rerank', 'seq2seq'): pass",
        "SEARCH = 'embed', 'rerank'\nx = 1 if task in SEARCH else 2",
        "if model.config.shape != 'encoder': pass",
        "if 'lm' in model.heads: pass",
        "match kind:\n    case 'generative': pass",
    ],
    "isinstance": [
        "if isinstance(model, GenerativeModel): pass",
        "if isinstance(model, models.EmbedderModel | models.TunedModel): pass",
        "if issubclass(task.data, SearchData): pass",
        "if type(model_of(head)) is EncoderDecoder: pass",
        "match model:\n    case GenerativeModel(): pass",
    ],
    "flag": [
        "if model.config.generates: pass",
        "if config.causal or config.decoder_layers: pass",
        "run(is_generative=config.stacks[-1].causal)",
        "if len(config.stacks) > 1: pass",
        "if model.embedder: pass",
        "if model.head.generation is not None: pass",
        "declared = model.reranker\nx = 1 if declared else 2",
        "x = [model for model in models if getattr(model, 'embedder', None)]",
        "if can_rerank(model): pass",
    ],
}


@pytest.mark.parametrize(("form", "branch"), [(form, x) for form in PLANTED for x in PLANTED[form]])
def test_the_rule_fails_on_a_planted_branch(form, branch):
    file = "reporting/samples.py"
    asked = questions(ast.parse(f"{(PACKAGE / file).read_text()}\n{branch}"), file)
    assert form in {found for found, _ in asked}
    with pytest.raises(AssertionError, match=file):
        check_at_most_two_ask(askers() | {file: asked})
