"""The user's own code, named in a config by its import path."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from detr.errors import InputError


def import_callable(path: str, key: str) -> Any:
    """The function or object at `module:name`. A class is called without arguments to make one."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # `python -m detr` looks there, but the `detr` command would not
    try:
        found = pkgutil.resolve_name(path)
        found = found() if isinstance(found, type) else found
    except (ImportError, AttributeError, ValueError, TypeError, SyntaxError) as error:
        raise InputError(
            f"{key} names {path}, which cannot be loaded ({error}). Write module:name, with the module in "
            "the current folder or on PYTHONPATH."
        ) from error
    if not callable(found):
        raise InputError(f"{key} names {path}, which cannot be called. Name a function or a class.")
    return found
