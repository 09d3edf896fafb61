"""XML as labelling tools write it: in a declared code page, with bare ampersands, and under namespaces."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from detr.data.formats.text import read_bytes
from detr.errors import InputError
from detr.io.text import decode

_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")
# Or else the CDATA to pass over.
_BARE_AMPERSAND = re.compile(r"(<!\[CDATA\[.*?(?:\]\]>|\Z))|&(?!#?\w+;)", re.DOTALL)


def elements(path: Path, limit: int) -> Iterator[ElementTree.Element]:
    """Each element as it ends, so the root comes last. Tags are in lower case, without their namespace."""
    try:
        for _, element in ElementTree.iterparse(io.StringIO(_text(path, limit))):
            element.tag = element.tag.rpartition("}")[2].lower()
            yield element
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML ({error}). Repair the file or export it again.") from None


def text_of(element: ElementTree.Element, tag: str) -> str:
    return (element.findtext(tag) or "").strip()


def _text(path: Path, limit: int) -> str:
    data = read_bytes(path, limit)
    try:
        text = decode(data, path, _declared_code_page(data))
    except LookupError:
        raise InputError(f"{path} declares an unknown encoding. Save it as UTF-8.") from None
    if "<!ENTITY" in text:
        raise InputError(
            f"{path} declares XML entities (<!ENTITY), which are not read. Write their text out."
        )
    return _BARE_AMPERSAND.sub(lambda found: found[1] or "&amp;", text.strip())


def _declared_code_page(data: bytes) -> str | None:
    """The encoding in the XML declaration, unless it is Unicode. ElementTree cannot decode GBK or Big5."""
    declared = _DECLARED_ENCODING.match(data)
    name = codecs.lookup(declared[1].decode()).name if declared else "utf-8"
    # Tools write GB2312 for its superset GBK, and UTF-16 in files that they then save as UTF-8.
    return None if name.startswith("utf") else name.replace("gb2312", "gbk")
