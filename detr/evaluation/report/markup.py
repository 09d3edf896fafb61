"""HTML and SVG in which every string is text, unless `tag` made it."""

from collections.abc import Iterable
from html import escape


class Markup(str):
    """A string that is HTML already."""


def tag(name: str, /, *children: str | Iterable[str], **attributes: object) -> Markup:
    """`class_` is written `class`, and `text_anchor` is written `text-anchor`."""
    parts = (part for child in children for part in ([child] if isinstance(child, str) else child))
    content = "".join(part if isinstance(part, Markup) else escape(part) for part in parts)
    settings = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items()
    )
    return Markup(f"<{name}{settings}>" + ("" if name in ("img", "meta") else f"{content}</{name}>"))


def table(headings: Iterable[str], rows: Iterable[Iterable[str]], **attributes: object) -> Markup:
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body, **attributes), class_="scroll")
