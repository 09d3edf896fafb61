"""Users' text on a picture: on one line, and in a font that has its letters."""

import unicodedata
from functools import cache, lru_cache
from itertools import chain
from pathlib import Path

from PIL import ImageFont

from detr.io.events import log

_LONGEST_CAPTION = 48


def one_line(caption: str) -> str:
    text = "".join(" " if unicodedata.category(letter) in ("Cc", "Cs") else letter for letter in caption)
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_CAPTION else f"{text[: _LONGEST_CAPTION - 9]}…{text[-8:]}"


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    return _font(_font_file(frozenset(letter for letter in text if not letter.isascii())), size)


@lru_cache(maxsize=32)
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)


@cache
def _font_file(letters: frozenset[str]) -> str:
    """The font that comes with matplotlib; or, if that lacks some of `letters`, an installed one with all."""
    import matplotlib

    usual = str(Path(matplotlib.get_data_path(), "fonts", "ttf", "DejaVuSans.ttf"))
    if not letters:
        return usual
    from matplotlib.ft2font import FT2Font

    for file in chain([usual], _installed_fonts()):
        try:
            face = FT2Font(file)
            if all(face.get_char_index(ord(letter)) for letter in letters):
                _font(file, 11)  # a bitmap font opens at its own sizes only
                return file
        except (OSError, RuntimeError):
            continue
    _warn_of_missing_font()
    return usual


@cache
def _installed_fonts() -> list[str]:
    from matplotlib.font_manager import findSystemFonts

    return sorted(findSystemFonts(), key=lambda file: ("regular" not in file.lower(), file))


@cache
def _warn_of_missing_font() -> None:
    log.warning(
        "No installed font has the letters of some class names, which are drawn as empty squares. "
        "Install one for that script, such as Noto Sans CJK."
    )
