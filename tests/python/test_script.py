"""A function's script does what the function does, with nothing of this module's."""

import functools
import math
import xml.dom.minidom

import numpy as np
import pytest
from quantfuzz._script import script_of
from tvm import relax

TABLE = {"scale": 2, "ends": (-math.inf, np.arange(3))}
PASSES = [relax.transform.FoldConstant()]
GROWN = []
GROWN.append(relax.transform.FoldConstant())


class Doubler:
    def twice(self, x):
        return x * TABLE["scale"]


def counted(function):
    calls = 0

    @functools.wraps(function)
    def wrapper(*arguments):
        nonlocal calls
        calls += 1
        return function(*arguments)

    return wrapper


def build(x, more=1):
    assert x >= 0
    return more if x == 0 else x * build(x - 1, more)


@counted
def decorated(x: Doubler):
    return Doubler().twice(x), TABLE["ends"][0], list(TABLE["ends"][1])


def sourceless():
    names = {"math": math}
    exec("def outer(k):\n    return lambda x, *, y=2: math.floor(x * k) + y", names)
    return names["outer"](1.5)


@pytest.mark.parametrize(
    "function",
    [
        build,
        decorated,
        lambda x: build(x, 5),
        functools.partial(build, more=7),
        [lambda x: x + 1, lambda x: x + 2][1],
        next(lambda x, k=k: x * k for k in [3]),
        lambda x: [each.info.name for each in PASSES],
        lambda x: xml.dom.minidom.parseString(f"<a{x}/>").firstChild.tagName,
        sourceless(),
    ],
)
def test_the_script_gives_what_the_function_does(function):
    script, names = script_of(function), {}
    assert __name__ not in script.replace(__file__, "")
    exec(script, names)
    assert names["build"](3) == function(3)


def test_what_cannot_be_sent_is_refused_by_name():
    local = relax.transform.FoldConstant()
    with pytest.raises(TypeError, match="local cannot be sent"):
        script_of(lambda mod, target: local(mod))
    with pytest.raises(TypeError, match="GROWN cannot be sent"):
        script_of(lambda mod, target: GROWN[0](mod))
