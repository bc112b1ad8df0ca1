"""The one-line check for pytest."""

import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from typing import Any, Literal

from . import _channel
from ._kernel import kernels_of

File = str | os.PathLike[str]


def check(
    *kernels: Callable[..., Any] | File,
    level: Literal["quick", "full", "exhaustive"] = "quick",
    seed: int | None = None,
    op: str | None = None,
    expect: File | None = None,
    report: File | None = None,
    timeout: int | None = None,
    validates: bool = False,
    strict: bool = False,
    classes: str | Iterable[str] = (),
    cases: File | Iterable[File] = (),
) -> None:
    """Runs the suite on decorated functions, or on files of them.

    They run in a new process, so a crash or a hang fails one test and no more. A kernel that does
    not conform raises AssertionError with the suite's report, and a run that could check nothing
    raises RuntimeError. The options are those of `bitexact run` and `serve`: `classes` is
    `--class`, and it and `cases` take one value or several.
    """
    __tracebackhide__ = True
    if _channel.is_claimed():
        raise RuntimeError("check() ran while its file was being imported; call it from a test")
    if not kernels:
        raise TypeError("expected at least one kernel or file")
    backend = [sys.executable, "-m", "bitexact", *map(_target, kernels)]
    backend += ["--validates"] if validates else []
    options = dict(level=level, seed=seed, op=op, expect=expect, report=report, timeout=timeout)
    command = [find_program(), "run", "--exec", shlex.join(backend)]
    command += [f"--{name}={value}" for name, value in options.items() if value is not None]
    command += ["--strict"] if strict else []
    command += [f"--class={glob}" for glob in ([classes] if isinstance(classes, str) else classes)]
    folders = [cases] if isinstance(cases, str | os.PathLike) else cases
    command += [f"--cases={os.fspath(folder)}" for folder in folders]

    # pytest adds folders to sys.path, and the kernel's file may import from them.
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        command, env=environment, capture_output=True, encoding="utf-8", errors="replace"
    )
    text = f"{shlex.join(command)}\n{done.stdout}{done.stderr}"
    if done.returncode == 1:
        raise AssertionError(f"the kernel does not conform: {text}")
    if done.returncode != 0:
        raise RuntimeError(f"bitexact could not check the kernel: {text}")


def find_program() -> str:
    named = os.environ.get("BITEXACT") or "bitexact"
    program = shutil.which(named)
    if program is None:
        raise RuntimeError(f"{named} is not a program; put bitexact on PATH, or set BITEXACT")
    return program


def _target(kernel: Callable[..., Any] | File) -> str:
    if not callable(kernel):
        return os.fspath(kernel)
    kernels_of([kernel])
    module = sys.modules.get(kernel.__module__)
    file = getattr(module, "__file__", None)
    names = [name for name, value in vars(module).items() if value is kernel] if file else []
    if not names:
        raise TypeError(f"expected a function at the top level of a file, found {kernel!r}")
    return f"{file}:{names[0]}"
