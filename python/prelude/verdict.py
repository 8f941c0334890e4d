"""Helpers that a program gets a copy of if it names them: the verdict of a repro."""

import mmap
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

Test = Callable[[Callable[[str], None]], str | None]
SICK_MACHINE = "(?i)no space left|quota exceeded|file too large|bad_alloc|(allocate|out of) memory"


def check_values(actual: Any, dtype: str, low: Any, high: Any) -> str | None:
    """The first element that is not from `low` to `high`, if there is one."""
    if (actual.dtype, actual.shape) != (dtype, low.shape):
        raise TypeError(f"the output is {actual.dtype}{actual.shape}, not {dtype}{low.shape}")
    values = actual.astype("float64")
    for index in np.ndindex(low.shape):
        if np.isfinite(low[index]) and not low[index] <= values[index] <= high[index]:
            legal = f"{low[index]:.7g} to {high[index]:.7g}"
            return f"element {list(index)} is {values[index]:.7g}; legal is {legal}"
    return None


def attempt(test: Test, seconds: int, words: str) -> str:
    """Runs `test` in a child process, so that a signal or a hang has an answer too."""
    shared = mmap.mmap(-1, 1000)

    def note(text: str) -> None:
        shared[:] = text.encode()[:1000].ljust(1000)

    def noted() -> str:
        return shared[:].decode(errors="replace").strip()

    note("set-up")
    sys.stdout.flush()
    if os.fork() == 0:
        signal.setitimer(
            signal.ITIMER_PROF, seconds
        )  # CPU time, which a busy machine leaves alone.
        signal.alarm(5 * seconds)
        try:
            problem = test(note)
            note(f"BUG: {problem}" if problem else "OK: the bug is absent")
        except Exception as error:
            kind = ("" if words in str(error) else "another ") + type(error).__name__
            note(
                f"{'a lack of room' if re.search(SICK_MACHINE, str(error)) else kind} in {noted()}"
            )
            traceback.print_exc()
        finally:
            sys.stdout.flush()
            os._exit(77)
    code = os.waitstatus_to_exitcode(os.wait()[1])
    if code in (-signal.SIGPROF, -signal.SIGALRM):
        return f"a timeout in {noted()}"
    death = signal.Signals(-code).name if code < 0 else f"exit status {code}"
    return noted() if code == 77 else f"{death} in {noted()}"


def report(test: Test, seconds: int, crash: str = "", words: str = "", tries: int = 1) -> None:
    """Exits with 1 for this bug, with 0 without it, and with 2 if anything else goes wrong."""
    for _ in range(tries):
        try:
            ending = attempt(test, seconds, words)
        except OSError as error:
            ending = f"{error!r} in set-up"
        if not ending.startswith("OK:"):
            break
    if ending == crash:
        ending = f"BUG: TVM ends with {crash}"
    status = 0 if ending.startswith("OK:") else 1 if ending.startswith("BUG:") else 2
    print(ending if status < 2 else f"CANNOT TELL: {ending}, which is not this bug")
    sys.exit(status)
