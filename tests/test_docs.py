"""The manual names what exists."""

import re
import shlex
from pathlib import Path

import pytest

from bert_jax import Config, load_config
from bert_jax.cli.main import build_parser
from bert_jax.config import preset_names
from bert_jax.config.loading import flatten

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def test_every_key_and_preset_is_described():
    described = set(re.findall(r"`([\w.-]+)`", (ROOT / "docs/configuration.md").read_text()))
    assert {*flatten(Config().model_dump()), *preset_names()} <= described


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_configs_load_and_links_lead_somewhere(page, tmp_path):
    for block in blocks(page, "sh"):
        for command in re.findall(r"(?:^|&& )bert-jax (.*)", block.replace("\\\n", ""), re.MULTILINE):
            assert build_parser().parse_args(shlex.split(command, comments=True)).run
    for block in blocks(page, "yaml"):
        (tmp_path / "example.yaml").write_text(block)
        load_config(tmp_path / "example.yaml")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]
