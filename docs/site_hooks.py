"""MkDocs hooks. A link that leaves docs/ works in the repository; on the site, its file becomes a page."""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).resolve().parents[1]
_OUTWARD = re.compile(r"(?<=\]\()\.\./([^)#]+)")


def _page_of(path: str) -> str:
    return f"repository/{path.removesuffix('.md')}.md"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    paths = {path for page in files.documentation_pages() for path in _OUTWARD.findall(page.content_string)}
    for path in sorted(paths):
        if not (file := ROOT / path).is_file():
            continue  # MkDocs reports the link
        text = file.read_text(encoding="utf-8")
        if file.suffix != ".md":
            text = f"# {path}\n\n````{file.suffix[1:]}\n{text}````\n"
        files.append(
            File.generated(config, _page_of(path), content=text, inclusion=InclusionLevel.NOT_IN_NAV)
        )
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return _OUTWARD.sub(lambda link: _page_of(link[1]), markdown)
