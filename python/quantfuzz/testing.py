"""What a test writes in place of `assert_allclose`."""

from __future__ import annotations

from typing import Any

import quantfuzz


def assert_legal(model: Any, inputs: Any = None, **flags: Any) -> quantfuzz.Result:
    """Fails where `quantfuzz check` would: on a bug, and where TVM could not be judged."""
    __tracebackhide__ = True  # pytest then shows the caller's line.
    result = quantfuzz.check(model, inputs, **flags)
    if not result:
        raise AssertionError(str(result))
    return result
