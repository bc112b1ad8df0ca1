"""The files and commands of the README and the walk-through, in order, with what they print.

A `python` block that starts with a file's name is written, and a `diff` block is applied. In a
`console` block each `$` line is run, and the lines under it must appear in order, with `…` for
anything. A `yaml` block's `bitexact` steps are run too. The `sh` blocks install and build, which
`.ci/run` and `cargo xtask package-check` do.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bitexact._program import find_program

ROOT = Path(__file__).parents[3]


def run(command: str) -> tuple[int, str]:
    folders = [Path(find_program()).absolute().parent, Path(sys.executable).parent]
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "COLUMNS": "100"}
    done = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr


def run_session(block: str) -> int:
    """Runs the commands, and gives their number."""
    steps = re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]
    for step in steps:
        command, *shown = step.splitlines()
        code, printed = run(command)
        fails = any(re.search(r"FAIL|\d failed", line) for line in shown)
        assert code == int(fails), f"{command}\n{printed}"
        lines = iter(line.strip() for line in printed.splitlines())
        for line in (line.strip() for line in shown if line.strip() not in ("", "…")):
            pattern = ".*".join(map(re.escape, line.split("…")))
            assert any(re.fullmatch(pattern, own) for own in lines), f"no {line!r} in\n{printed}"
    return len(steps)


def apply(diff: str) -> None:
    header, *lines = diff.splitlines(keepends=True)
    path = Path(header.removeprefix("# ").strip())
    old, new = ("".join(line[1:] for line in lines if line[0] == sign) for sign in "-+")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(("page", "commands"), [("README.md", 1), ("docs/walk-through.md", 7)])
def test_a_page_does_what_it_shows(page: str, commands: int) -> None:
    text = (ROOT / page).read_text(encoding="utf-8")
    ran = 0
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "python" and (name := re.match(r"# (\w+\.py)\n", block)):
            Path(name[1]).write_text(block, encoding="utf-8")
        elif language == "diff":
            apply(block)
        elif language == "console":
            ran += run_session(block)
        elif language == "yaml":
            steps = re.findall(r"run: (bitexact .*)", block)
            ran += run_session("".join(f"$ {step}\n" for step in steps))
    assert ran >= commands
