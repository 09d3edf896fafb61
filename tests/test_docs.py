"""The manual's commands, keys and links are true."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from detr.cli import parse
from detr.config import Config, load_config
from detr.config.schema import keys_of
from tools import config_page, python_page

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "datasets" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILE_ENDINGS = (".yaml", ".yml", ".log", ".onnx", ".md", ".py", ".txt", ".json", ".safetensors")
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def test_the_page_of_keys_is_current():
    assert config_page.PAGE.read_text(encoding="utf-8") == config_page.page(), "run tools/config_page.py"


def test_the_python_reference_is_current():
    assert python_page.PAGE.read_text(encoding="utf-8") == python_page.page(), "run tools/python_page.py"


def test_the_site_builds_with_every_link_and_anchor(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", "--strict", "--site-dir", str(tmp_path)]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, encoding="utf-8", errors="replace")
    assert built.returncode == 0, built.stderr

    # The README is no page of the site.
    for name, anchor in re.findall(r"\]\(docs/([\w-]+)\.md#([^)]+)", PAGES[0].read_text(encoding="utf-8")):
        html = (tmp_path / name / "index.html").read_text(encoding="utf-8")
        assert f'id="{anchor}"' in html, f"{name}.md#{anchor}"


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
