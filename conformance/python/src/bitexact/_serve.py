"""The backend's side of the protocol."""

import json
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from . import _channel, _triton
from ._errors import KernelFault, Rejects, Unsupported
from ._kernel import REGISTERED, Kernel, kernels_of, offering
from ._ops import DEFAULT_DIALECTS
from ._wire import Frame, decode, read_frame, to_json, write_frame


def serve(
    *functions: Callable[..., Any],
    name: str | None = None,
    version: str | None = None,
    validates: bool = False,
) -> None:
    """Answers `bitexact run --exec` with these kernels, or with all that are registered.

    name: The backend's name in reports. The default is the script's.
    version: The version of the code under test.
    validates: Whether every kernel raises Rejects for invalid input. Only then is any sent.
    """
    kernels = kernels_of(functions) if functions else REGISTERED
    if not kernels:
        sys.exit("bitexact: expected a function with @bitexact.kernel, found none")
    channel = _channel.claim()
    if channel.replies.isatty():
        sys.exit("bitexact: this is a backend; start it with `bitexact run --exec 'COMMAND'`")

    greeting = {
        "protocol": "1",
        "name": name or Path(sys.argv[0]).stem,
        "ops": json.dumps(sorted({kernel.op for kernel in kernels})),
        "device": ", ".join(sorted({kernel.library().device_name() for kernel in kernels})),
    }
    with_offers = offering(kernels)
    if with_offers:
        greeting["offers"] = to_json([kernel.offer() for kernel in with_offers])
    if interpreted := _triton.describe():
        greeting |= {"device": interpreted, "emulated": "true"}
    if version is not None:
        greeting["version"] = version
    if validates:
        greeting["validates"] = "true"
    write_frame(channel.replies, Frame(greeting))
    while (request := read_frame(channel.requests)) is not None:
        write_frame(channel.replies, _reply(kernels, with_offers, request))


def _reply(kernels: list[Kernel], with_offers: list[Kernel], request: bytes) -> Frame:
    try:
        frame = decode(request)
        if "offer" in frame.metadata:
            return _run([with_offers[int(frame.metadata["offer"])]], frame)
        return _run(kernels, frame)
    except Rejects as reason:
        return Frame({"rejects": str(reason)})
    except Unsupported as reason:
        return Frame({"unsupported": str(reason)})
    except KernelFault as fault:
        return Frame({"error": str(fault)})
    except Exception as error:
        traceback.print_exc()
        return Frame({"error": f"{type(error).__name__}: {error}"})


def _run(kernels: list[Kernel], request: Frame) -> Frame:
    op = request.metadata["op"]
    attrs = DEFAULT_DIALECTS.get(op, {}) | json.loads(request.metadata["attrs"])
    inputs = {name[3:]: tensor for name, tensor in request.tensors.items() if name[:3] == "in."}
    reason: str | None = f"the op {op} is not implemented"
    for kernel in kernels:
        if kernel.op == op and (reason := kernel.declines(attrs)) is None:
            outputs, nanos = kernel.run(attrs, inputs, request.metadata.get("view"))
            named = {f"out.{name}": tensor for name, tensor in outputs.items()}
            return Frame({"nanos": str(nanos)}, named)
    raise Unsupported(reason)
