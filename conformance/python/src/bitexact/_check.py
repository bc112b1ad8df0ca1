"""The one-line check, which runs the suite on kernels in a process of their own."""

import os
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from . import _channel
from ._case import load
from ._kernel import kernels_of
from ._program import find_program

File = str | os.PathLike[str]
Level = Literal["quick", "full", "exhaustive"]
Target = Callable[..., Any] | File


def check(
    *kernels: Target,
    level: Level = "quick",
    seed: int | None = None,
    op: str | None = None,
    expect: File | None = None,
    report: File | None = None,
    timeout: int | None = None,
    validates: bool = False,
    strict: bool = False,
    classes: str | Iterable[str] = (),
    cases: File | Iterable[File] = (),
    formats: File | Iterable[File] = (),
) -> None:
    """Runs the suite on decorated functions, or on files of them.

    They run in a new process, so a crash or a hang fails one test and no more. A kernel that does
    not conform raises AssertionError with the suite's report, and a run that could check nothing
    raises RuntimeError. The options are those of `bitexact run` and `serve`: `classes` is
    `--class` and `formats` is `--format`, and they and `cases` take one value or several.
    """
    __tracebackhide__ = True
    flags = dict(level=level, seed=seed, op=op, expect=expect, report=report, timeout=timeout)
    lists = {"class": several(classes), "cases": several(cases), "format": several(formats)}
    done = run_suite(kernels, validates, {**flags, **lists, "strict": strict})
    text = f"{shlex.join(done.args)}\n{done.stdout}{done.stderr}"
    if done.returncode == 1:
        raise AssertionError(f"the kernel does not conform: {text}{how_to_debug(text, kernels)}")
    if done.returncode != 0:
        raise RuntimeError(f"bitexact could not check the kernel: {text}")


def several(values: File | Iterable[File]) -> list[str]:
    if isinstance(values, str | os.PathLike):
        return [os.fspath(values)]
    return [os.fspath(value) for value in values]


def run_suite(
    kernels: Sequence[Target], validates: bool, flags: Mapping[str, Any]
) -> "subprocess.CompletedProcess[str]":
    """`bitexact run`. A flag's value is True, a list, one value, or None or False for no flag."""
    if _channel.is_claimed():
        raise RuntimeError("check() ran while its file was being imported; call it from a test")
    if not kernels:
        raise TypeError("expected at least one kernel or file")
    backend = [sys.executable, "-m", "bitexact", *map(_target, kernels)]
    backend += ["--validates"] if validates else []
    command = [find_program(), "run", "--exec", shlex.join(backend)]
    for name, value in flags.items():
        if value is True:
            command.append(f"--{name}")
        elif value is not None and value is not False:
            command += [f"--{name}={own}" for own in (value if type(value) is list else [value])]

    # pytest adds folders to sys.path, and the kernel's file may import from them.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.run(
        command, env=environment, capture_output=True, encoding="utf-8", errors="replace"
    )


def how_to_debug(failure: str, kernels: Sequence[Target]) -> str:
    """The two lines that run the first case that a failure has saved, in the user's own process."""
    replay = re.search(r"^ *bitexact replay (.*) --exec ", failure, re.MULTILINE)
    try:
        case = load(shlex.split(replay[1])[0]) if replay else None
    except (OSError, ValueError):
        case = None
    if case is None:
        return ""
    functions = [kernel for kernel in kernels if callable(kernel)]
    names = [
        _name(kernel.function)
        for kernel in kernels_of(functions)
        if kernel.op == case.op and kernel.declines(case.attrs) is None
    ]
    return (
        "\nTo run it in your own process, where a debugger works:\n"
        f"  case = bitexact.load({case.name!r})\n"
        f"  case.run({names[0] if names else 'your_function'})\n"
    )


def _name(function: Callable[..., Any]) -> str:
    module = sys.modules.get(function.__module__)
    has_file = getattr(module, "__file__", None)
    names = [name for name, value in vars(module).items() if value is function] if has_file else []
    if not names:
        raise TypeError(f"expected a function at the top level of a file, found {function!r}")
    return names[0]


def _target(kernel: Target) -> str:
    if not callable(kernel):
        return os.fspath(kernel)
    kernels_of([kernel])
    name = _name(kernel)
    return f"{sys.modules[kernel.__module__].__file__}:{name}"
