"""Checks NumPy, PyTorch and Triton kernels against the bitexact conformance suite."""

from . import _channel

# This comes before the other imports, because importing a library can print.
_channel.claim_if_started_by_the_suite()

from ._case import Case, cases, load, oracle  # noqa: E402
from ._check import check  # noqa: E402
from ._errors import Rejects, Unsupported  # noqa: E402
from ._kernel import Empty, Timed, kernel  # noqa: E402
from ._serve import serve  # noqa: E402
from ._tests import tests  # noqa: E402
from ._triton import corrected_triton_casts  # noqa: E402

__all__ = [
    "Case",
    "Empty",
    "Rejects",
    "Timed",
    "Unsupported",
    "cases",
    "check",
    "corrected_triton_casts",
    "kernel",
    "load",
    "oracle",
    "serve",
    "tests",
]
