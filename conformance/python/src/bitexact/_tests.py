"""One pytest test for each op and class. pytest is imported only once it is running."""

# ruff: noqa: PT028 (`tests` makes tests, and is none)

import importlib
import json
import shlex
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ._case import matching
from ._check import File, Level, how_to_debug, run_suite, several
from ._kernel import kernels_of, offering
from ._program import PROGRAM, Program
from ._wire import to_json


@dataclass
class _Run:
    """One run of the suite, on some classes of one op."""

    problem: str | None = None
    """Why no class of it can pass, if that is so."""
    classes: dict[str, Any] = field(default_factory=dict)
    """Each class's entry in the report, with its `failure` and `remarks` as text."""


class _Summary:
    """A pytest plugin that shows what a pass does not say, such as the dialect that was found."""

    NAME = "bitexact-summary"

    def __init__(self) -> None:
        self.remarks: list[str] = []

    @classmethod
    def of(cls, config: Any) -> Any:
        if not config.pluginmanager.has_plugin(cls.NAME):
            config.pluginmanager.register(cls(), cls.NAME)
        return config.pluginmanager.get_plugin(cls.NAME)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.remarks:
            terminalreporter.section("bitexact")
            for remark in dict.fromkeys(self.remarks):
                terminalreporter.line(remark)


@dataclass
class _Subject:
    """Some kernels, and how they are to be run."""

    functions: tuple[Callable[..., Any], ...]
    validates: bool
    globs: list[str]
    flags: dict[str, Any]
    classes: dict[str, list[str]] = field(default_factory=dict)
    """Every class of each op, whether it is selected or not."""
    runs: dict[tuple[str, ...], _Run] = field(default_factory=dict)

    def collect(self) -> list[tuple[str, str]]:
        kernels = kernels_of(self.functions)
        # A process of its own, because the names of formats last as long as it does.
        with closing(Program()) as program:
            for path in self.flags["format"]:
                try:
                    program.ask("formats", {"toml": Path(path).read_text(encoding="utf-8")})
                except ValueError as error:
                    raise ValueError(f"{path}: {error}") from None
            for op in dict.fromkeys(kernel.op for kernel in kernels):
                offers = to_json([own.offer() for own in offering(kernels) if own.op == op])
                level = json.dumps(self.flags["level"])
                names = program.ask_for_json("classes", op=op, offers=offers, level=level)
                self.classes[op] = [name for name in names if self.validates or name != "invalid"]
                self.classes[op] += ["cases"] if self.flags["cases"] else []
        every = dict.fromkeys(name for names in self.classes.values() for name in names)
        wanted = matching(every, self.globs)
        return [
            (op, name) for op, names in self.classes.items() for name in names if name in wanted
        ]

    def selected(self, request: Any, op: str, name: str) -> list[str]:
        """The classes to run together. Starting a kernel's process often takes longer than one."""
        names = {name}
        # A worker of pytest-xdist cannot know which other tests it will be given.
        if not hasattr(request.config, "workerinput"):
            items = [own for own in request.session.items if own.parent is request.node.parent]
            pairs = [(own.callspec.params["op"], own.callspec.params["name"]) for own in items]
            names |= {other for other_op, other in pairs if other_op == op}
        # A run must compare something, which these alone may not.
        if names <= {"invalid", "cases"}:
            names.add(self.classes[op][0])
        return [own for own in self.classes[op] if own in names]

    def run(self, op: str, names: list[str], summary: _Summary) -> _Run:
        # With no --class, the suite also finds an expected failure that has started to pass.
        flags = {"op": op, "class": [] if names == self.classes[op] else names, "json": True}
        done = run_suite(self.functions, self.validates, self.flags | flags)
        command = shlex.join(word for word in done.args if word != "--json")
        if not done.stdout:
            return _Run(f"bitexact could not check the kernel: {command}\n{done.stderr}")
        report = json.loads(done.stdout)
        words = PROGRAM.ask_for_json("report", report=done.stdout)
        summary.remarks += words["remarks"]
        if done.returncode != 0 and not report["summary"]["failed"]:
            stderr = "".join(backend.get("stderr") or "" for backend in report["backends"])
            return _Run(f"{command}\n{words['text']}{done.stderr}{stderr}")
        entries = report["backends"][0]["ops"][0]["classes"]
        return _Run(None, {own["class"]: own | words["classes"][own["class"]] for own in entries})

    def test(self, request: Any, op: str, name: str) -> None:
        pytest: Any = importlib.import_module("pytest")
        names = self.selected(request, op, name)
        key = (op, *names)
        if key not in self.runs:
            self.runs[key] = self.run(op, names, _Summary.of(request.config))
        run = self.runs[key]
        entry = run.classes.get(name)
        if run.problem is not None:
            pytest.fail(run.problem, pytrace=False)
        elif entry is None:
            pytest.skip("no case of it lies inside the offer")
        elif entry["status"] == "failed":
            hint = how_to_debug(entry["failure"], self.functions)
            pytest.fail(f"{entry['failure']}\n{hint}", pytrace=False)
        elif entry["status"] == "expected_failure":
            pytest.xfail(entry["expected_because"])
        elif entry["status"] != "passed" or (entry["counts"]["skipped"] and not entry["compared"]):
            pytest.skip("; ".join(entry["remarks"]))


def tests(
    *kernels: Callable[..., Any],
    level: Level = "quick",
    seed: int | None = None,
    expect: File | None = None,
    timeout: int | None = None,
    validates: bool = False,
    strict: bool = False,
    classes: str | Iterable[str] = (),
    cases: File | Iterable[File] = (),
    formats: File | Iterable[File] = (),
) -> type:
    """Tests for pytest, one for each op and class. Assign them to a name at the top of a file.

    A test's id is like `quant.quantize-ties`, so `-k ties` selects it. The options are those of
    `check`.
    """
    if not kernels_of(kernels):
        raise TypeError("expected at least one kernel")
    flags = dict(level=level, seed=seed, expect=expect, timeout=timeout, strict=strict)
    lists = {"cases": several(cases), "format": several(formats)}
    subject = _Subject(kernels, validates, several(classes), {**flags, **lists})

    class Tests:
        # pytest then collects it under any name.
        __test__ = True

        def pytest_generate_tests(self, metafunc: Any) -> None:
            metafunc.parametrize(("op", "name"), subject.collect())

        def test(self, request: Any, op: str, name: str) -> None:
            subject.test(request, op, name)

    return Tests


# pytest would otherwise take this function for a test, in a file that imports it by name.
tests.__test__ = False  # type: ignore[attr-defined]
