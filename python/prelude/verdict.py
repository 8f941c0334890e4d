"""Helpers that a program gets a copy of if it names them: the verdict of a repro."""

import os
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np


def check_output(actual: Any, dtype: str, low: Any, high: Any) -> str | None:
    """What is wrong with an output whose legal values lie from `low` to `high`, if anything."""
    if actual.shape != low.shape:
        return f"the output has shape {actual.shape}, not {low.shape}"
    if actual.dtype != dtype:
        return f"the output has type {actual.dtype}, not {dtype}"
    values = actual.astype("float64")
    for index in np.ndindex(low.shape):
        if np.isfinite(low[index]) and not low[index] <= values[index] <= high[index]:
            legal = f"{low[index]:.7g} to {high[index]:.7g}"
            return f"element {list(index)} is {values[index]:.7g}; legal is {legal}"
    return None


def report(test: Callable[[], str | None], seconds: int) -> None:
    """Runs `test` in a child process, so that a signal or a hang is reported like an error."""
    sys.stdout.flush()
    if os.fork() == 0:
        signal.alarm(seconds)
        try:
            problem = test()
        except Exception as error:
            traceback.print_exc()
            problem = f"TVM raised {type(error).__name__}"
        print(f"BUG: {problem}" if problem else "OK: the bug is absent", flush=True)
        os._exit(1 if problem else 0)
    code = os.waitstatus_to_exitcode(os.wait()[1])
    if code < 0:
        is_hang = code == -signal.SIGALRM
        print(
            "BUG: TVM", "ran past the limit" if is_hang else f"died of {signal.Signals(-code).name}"
        )
    sys.exit(1 if code else 0)
