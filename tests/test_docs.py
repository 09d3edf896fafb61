"""The manual's commands, keys and links are true."""

import re
import shlex
from pathlib import Path

import pytest

from detr.cli import parse
from detr.config import Config, load_config
from detr.config.schema import keys_of
from tools import config_page

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "datasets" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILE_ENDINGS = (".yaml", ".yml", ".log", ".onnx", ".md", ".py", ".txt", ".json", ".safetensors")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def test_the_page_of_keys_is_current():
    assert config_page.PAGE.read_text(encoding="utf-8") == config_page.page(), "run tools/config_page.py"


@each_page
def test_every_command_parses(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = page.read_text(encoding="utf-8").replace("\\\n", " ")
    text = re.sub(r"^ *accelerate launch .*tools/train\.py", "detr train", text, flags=re.MULTILINE)
    for line in re.findall(r"^ *detr (.*)", text, re.MULTILINE):
        words = shlex.split(line, comments=True)
        arguments = parse(words)
        assert callable(arguments.run)
        if words[0] == "train":
            assert isinstance(load_config(arguments.config, arguments.overrides), Config)


@each_page
def test_every_key_and_link_exists(page):
    text = page.read_text(encoding="utf-8")
    names = [f"{key.name}." for key in keys_of(Config())]
    for key in re.findall(r"(?<![\w./-])(?:data|model|train)\.[a-z0-9_.]*[a-z]", text):
        assert key.endswith(FILE_ENDINGS) or any(name.startswith(f"{key}.") for name in names), key
    for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", text):
        assert (page.parent / link).exists(), link
