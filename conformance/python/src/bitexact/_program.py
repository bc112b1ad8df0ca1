"""Finds the `bitexact` program, and asks it for the oracle, the generators and the judge."""

import atexit
import json
import os
import shutil
import subprocess
import sysconfig
import threading
from collections.abc import Mapping
from functools import cache
from typing import Any, BinaryIO, cast

from ._wire import Frame, Tensor, decode, read_frame, write_frame


def find_program() -> str:
    """The one in BITEXACT, or that of this environment, which may not be active, or PATH's."""
    named = os.environ.get("BITEXACT")
    own = None if named else shutil.which("bitexact", path=sysconfig.get_path("scripts"))
    program = own or shutil.which(named or "bitexact")
    if program is None:
        raise RuntimeError(
            f"{named or 'bitexact'} is not a program; install the bitexact wheel, "
            "put bitexact on PATH, or set BITEXACT"
        )
    return program


class Program:
    """One `bitexact answer` process. It starts with the first request."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._owner = os.getpid()

    def ask(
        self, what: str, texts: Mapping[str, str], tensors: Mapping[str, Tensor] | None = None
    ) -> Frame:
        """The reply. A request that makes no sense, such as for an unknown op, is a ValueError."""
        with self._lock:
            reply = self._exchange(Frame({**texts, "ask": what}, dict(tensors or {})))
        if "error" in reply.metadata:
            raise ValueError(reply.metadata["error"])
        return reply

    def ask_for_json(self, what: str, **texts: str) -> Any:
        return json.loads(self.ask(what, texts).metadata["json"])

    def close(self) -> str:
        """Ends the process, and gives its last words."""
        process, self._process = self._process, None
        # After a fork, the process is still the parent's.
        if process is None or self._owner != os.getpid():
            return ""
        process.kill()
        return process.communicate()[1].decode(errors="replace").strip()

    def _exchange(self, request: Frame) -> Frame:
        if self._process is None or self._owner != os.getpid():
            pipe = subprocess.PIPE
            command = [find_program(), "answer"]
            self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
            self._owner = os.getpid()
        try:
            write_frame(cast(BinaryIO, self._process.stdin), request)
            reply = read_frame(cast(BinaryIO, self._process.stdout))
        except OSError:
            reply = None
        except BaseException:
            # After Ctrl-C, the next request would get this one's reply.
            self.close()
            raise
        if reply is None:
            raise RuntimeError(f"bitexact ended, or is older than this package: {self.close()}")
        return decode(reply)


PROGRAM = Program()
atexit.register(PROGRAM.close)


@cache
def signature(op: str) -> Any:
    """An op's entry in `bitexact list --json`."""
    return PROGRAM.ask_for_json("signature", op=op)
