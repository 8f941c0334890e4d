"""Helpers that a program gets a copy of if it names them: what a model leaves open."""

from collections.abc import Callable
from typing import Any

from arrays import Runner


def feeding(make: Callable[[Any], Runner], late: dict[str, Any]) -> Callable[[Any], Runner]:
    """`make`, with runners that pass the values of `late` after their own inputs."""

    def make_fed(model: Any) -> Runner:
        run = make(model)
        return lambda *inputs: run(*inputs, *late.values())

    return make_fed
