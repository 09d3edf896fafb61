"""Write docs/reference.md from the public signatures and docstrings. A test fails if the page is out of date.

It reads the source, so that annotations appear as they are written, on every version of Python.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import detr

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "reference.md"
INTRODUCTION = """# Python reference

Every command has a function here, whose arguments are the command's options. Only warnings are printed, unless you
call `detr.print_events()`. `Overrides` is a list of `key=value`, or a dict from [config keys](config.md) to values.
[Training from Python](python.md) and [Prediction](prediction.md#python) have examples.

This page is written by `python tools/python_page.py`.
"""
# Classes that the functions hand out: the module of each, and its public members, unless all are.
HANDED_OUT = {
    "Predictor": ("detr.inference.predictor", ("classes", "predict", "stream")),
    "Result": ("detr.runs.request", ()),
    "Event": ("detr.training.loop.callbacks", ()),
}
_WIDTH = 100
_ARGUMENT = re.compile(r"^(\w+(?:, \w+)*): ")

Definition = ast.FunctionDef | ast.ClassDef


def page() -> str:
    imports = ast.walk(ast.parse(_source("detr.__init__")))
    homes = {
        name.name: node.module for node in imports if isinstance(node, ast.ImportFrom) for name in node.names
    }
    parts = [INTRODUCTION.strip()]
    for name in sorted(detr.__all__, key=lambda name: (name[0].isupper(), name)):
        parts += _section(f"detr.{name}", str(homes[name]))
    for name, (module, members) in HANDED_OUT.items():
        parts += _section(name, module, members)
    return "\n\n".join(parts) + "\n"


def _source(module: str) -> str:
    return ROOT.joinpath(*module.split(".")).with_suffix(".py").read_text(encoding="utf-8")


def _definitions(body: Sequence[ast.stmt]) -> dict[str, Definition]:
    """Of an overloaded function the last, which has the docstring."""
    return {node.name: node for node in body if isinstance(node, Definition)}


def _section(title: str, module: str, members: Sequence[str] = ()) -> Iterator[str]:
    source = _source(module)
    node = _definitions(ast.parse(source).body)[title.rpartition(".")[2]]
    yield f"## `{title}`"
    if isinstance(node, ast.FunctionDef):
        yield _signature(title, node)
        yield from _paragraphs(node)
        return
    yield from _paragraphs(node)
    if attributes := [row for row in _attributes(node, source.splitlines()) if _is_shown(row[0], members)]:
        yield "\n".join(
            f"- `{name}: {kind}`" + (f" — {meaning}" if meaning else "") for name, kind, meaning in attributes
        )
    for name, method in _definitions(node.body).items():
        if isinstance(method, ast.FunctionDef) and not _is_property(method) and _is_shown(name, members):
            yield f"### `{node.name}.{name}`"
            yield _signature(name, method)
            yield from _paragraphs(method)


def _is_shown(name: str, members: Sequence[str]) -> bool:
    return name in members if members else not name.startswith("_")


def _is_property(method: ast.FunctionDef) -> bool:
    return "property" in map(ast.unparse, method.decorator_list)


def _attributes(node: ast.ClassDef, lines: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """The name, type and meaning of each field and property. A field's meaning is the comment beside it."""
    for item in node.body:
        if isinstance(item, ast.AnnAssign):
            yield (
                ast.unparse(item.target),
                _type(item.annotation),
                lines[item.lineno - 1].partition("  # ")[2],
            )
        elif isinstance(item, ast.FunctionDef) and _is_property(item):
            yield item.name, _type(item.returns), " ".join(_paragraphs(item))


def _type(annotation: ast.expr | None) -> str:
    return ast.unparse(annotation).strip("'") if annotation else "Any"


def _signature(name: str, node: ast.FunctionDef) -> str:
    def written(argument: ast.arg, default: ast.expr | None = None) -> str:
        return f"{argument.arg}: {_type(argument.annotation)}" + (
            f" = {ast.unparse(default)}" if default else ""
        )

    arguments = node.args
    positional = [argument for argument in arguments.args if argument.arg != "self"]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    items = list(map(written, positional, defaults))
    if arguments.vararg or arguments.kwonlyargs:
        items.append("*" + (written(arguments.vararg) if arguments.vararg else ""))
    items += map(written, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        items.append(f"**{written(arguments.kwarg)}")
    inside = ", ".join(items)
    if len(name + inside + _type(node.returns)) > _WIDTH:
        inside = "\n" + "".join(f"    {item},\n" for item in items)
    return f"```python\n{name}({inside}) -> {_type(node.returns)}\n```"


def _paragraphs(node: Definition) -> Iterator[str]:
    """A docstring as Markdown. Its lines of the form `argument: meaning` become a list."""
    for paragraph in (ast.get_docstring(node) or "").split("\n\n"):
        lines = re.sub(r"\n +", " ", paragraph).splitlines()
        if listed := [_ARGUMENT.sub(r"- `\1`: ", line) for line in lines if _ARGUMENT.match(line)]:
            yield "\n".join(listed)
        if prose := [line for line in lines if not _ARGUMENT.match(line)]:
            yield " ".join(prose)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
