"""Runs single definitions of an installed package that cannot be imported without a GPU."""

import __future__

import ast
from importlib.metadata import distribution
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch


def _defines(node: ast.AST) -> str | None:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name
    return None


def definitions_in(path: Path, names: str, **scope: Any) -> Any:
    """The named functions, methods, classes and constants of a file, unchanged.

    `scope` stands for the file's imports. A method becomes a function that takes `self`. Of
    several definitions of one name, one at the top level is taken, or else the last, which is
    CUDA's where they go by platform.
    """
    tree = ast.parse(path.read_bytes())
    found = {_defines(node): node for node in [*ast.walk(tree), *tree.body]}
    if missing := [name for name in names.split() if name not in found]:
        raise LookupError(f"{path}: expected a definition of {', '.join(missing)}")
    body: list[Any] = [found[name] for name in names.split()]
    # The file's own name and line numbers let Triton find a kernel's source.
    flags = __future__.annotations.compiler_flag
    code = compile(ast.Module(body, type_ignores=[]), path, "exec", flags)
    scope = {"__name__": path.stem, "torch": torch, **scope}
    exec(code, scope)
    return SimpleNamespace(**{name: getattr(it, "__func__", it) for name, it in scope.items()})


def definitions(package: str, file: str, names: str, **scope: Any) -> Any:
    """As `definitions_in`, for a file that pip installed."""
    return definitions_in(Path(str(distribution(package).locate_file(file))), names, **scope)
