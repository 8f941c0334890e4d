"""Writes docs/live-bugs.md from the cases in corpus/live and the fixes.

With --check, fails if it is out of date.
A case's comment is its label: `[Kind: ]Cause[ (place in TVM)].` Equal comments are one cause, and
a unit test holds the cases that one fix ends to one comment.
"""

import json
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parents[1]
LIVE = ROOT / "corpus/live"
FIXES = ROOT / "fixes"
PAGE = ROOT / "docs/live-bugs.md"

# The labels of what is not counted, with the heading and the meaning of each.
APART = {
    "Limit": ("Limits", "TVM says that it does not do this, in an error or in its source."),
    "Misuse": ("Misuse", "The case calls TVM in a way that it was not made for."),
    "Allowed": ("Allowed by the specification", "TVM differs from the framework, and may."),
    "Symbolic shape": (
        "Unsupported symbolic shapes",
        "The importer, operator or pass was written for sizes that are numbers. `from_tflite`"
        " documents that.",
    ),
    "Invalid input": ("Invalid inputs", "The framework runs these, but nothing promises that."),
    "LLVM build": ("The LLVM build", "The Relay wheel links an LLVM far newer than its TVM."),
}
LABEL = re.compile(
    rf"(?:(?P<kind>{'|'.join(APART)}): )?(?P<text>.+?)(?: \((?P<place>\w+/[^()]*)\))?\."
)

# One case of each cause on Relax that lies in how quantized values are handled. Model-labelled.
QUANTIZATION = {
    "onnx-relax/dynamic-quantize-zeros",
    "onnx-relax/int4-initializer",
    "onnx-relax/matmul-integer-vector-1",
    "onnx-relax/narrow-codes-2",
    "onnx-relax/narrow-codes-3",
    "onnx-relax/quantize-float16-wide",
    "tflite-relax/average-pool-truncates",
    "tflite-relax/depthwise-one-channel",
    "tflite-relax/int64-bias",
}

INTRODUCTION = """\
# Live bugs

quantfuzz has found **{total} causes** of bugs in its pinned TVMs: {counts}.
Another {apart} are [set apart](#not-counted). Each has minimized cases in `corpus/live/`, which the
tests replay and which ship inside the binary.

A [fix](fixes.md) confirms **{fixed}** of the causes on Relax: it makes their cases pass. Cases that
one fix ends are one cause. Another {fixed_apart} fixes end causes that are set apart. The causes
without a fix are model-labelled, from the cases and TVM's source. Of the causes on Relax,
{quantization} concern quantization, and are marked so. The others do not depend on it.

No maintainer has confirmed the list, and a cause with no link may still be known upstream.

```sh
quantfuzz check corpus/live/onnx-relax/max-pool-same-lower.json
quantfuzz minimize corpus/live/onnx-relax/max-pool-same-lower.json    # writes repro.py
```
"""

ADDING = """\
## Adding a case

Put it in `corpus/live/ROUTE/`, and state its cause in its `comment`, as one sentence that may end
with the place in TVM in parentheses. Cases with the same comment are one cause. To set one apart,
begin with {labels}.
`quantfuzz mark FILE --filed URL` gives it a link.
`python3 scripts/live_bugs.py` then writes this page.
"""


@dataclass(frozen=True)
class Case:
    name: str
    route: str
    verdict: str
    tvm: str

    @property
    def compiler(self) -> str:
        return self.route.rpartition("-")[2].capitalize()


@dataclass
class Cause:
    kind: str | None
    text: str
    place: str | None
    cases: list[Case] = field(default_factory=list)
    links: set[str] = field(default_factory=set)
    fix: str | None = None

    @property
    def is_of_quantization(self) -> bool:
        return any(case.name in QUANTIZATION for case in self.cases)

    @property
    def is_silent(self) -> bool:
        return any(case.verdict == "wrong-result" for case in self.cases)


def read_fixes() -> dict[str, str]:
    """The name of the fix that ends each id."""
    return {
        ended: path.stem
        for path in FIXES.glob("*.fix")
        for ended in re.findall(r"^ends (.+)$", path.read_text(), re.MULTILINE)
    }


def read_causes() -> list[Cause]:
    """Each with its cases on Relax first, since a cause is listed under its first case."""
    causes: dict[str, Cause] = {}
    fixes = read_fixes()
    paths = sorted(LIVE.rglob("*.json"), key=lambda path: path.with_suffix(""))
    for path in sorted(paths, key=lambda path: "relax" not in path.parent.name):
        stored = json.loads(path.read_text())
        label = LABEL.fullmatch(stored.get("comment", ""))
        if not label or "expected" not in stored:
            sys.exit(f"{path} needs a verdict, and its cause as a comment that ends in a full stop")
        cause = causes.setdefault(label[0], Cause(label["kind"], label["text"], label["place"]))
        name = path.relative_to(LIVE).with_suffix("").as_posix()
        expected = stored["expected"]
        cause.cases.append(Case(name, stored["route"], expected["verdict"], expected["tvm"]))
        cause.fix = cause.fix or fixes.get(expected.get("id"))
        cause.links.update(filter(None, [expected.get("life", {}).get("link")]))
    return list(causes.values())


def row(cause: Cause) -> str:
    # Operators and indices are text here, not Markdown.
    text = re.sub(r"([|*<\[\\])", r"\\\1", cause.text)
    parts = [text[0].upper() + text[1:] if cause.kind else text]
    parts += [f"`{cause.place}`"] if cause.place else []
    parts += ["Concerns quantization"] if cause.is_of_quantization else []
    parts += [f"<{link}>" for link in sorted(cause.links)]
    verdicts = sorted({case.verdict for case in cause.cases}, reverse=True)
    links = []
    for route in dict.fromkeys(case.route for case in cause.cases):
        cases = enumerate((case for case in cause.cases if case.route == route), start=1)
        numbers = " ".join(f"[{i}](../corpus/live/{case.name}.json)" for i, case in cases)
        links.append(f"{route} {numbers}")
    fix = f"[{cause.fix}](../fixes/{cause.fix}.fix)" if cause.fix else "none"
    return f"| {'<br>'.join(parts)} | {', '.join(verdicts)} | {fix} | {'<br>'.join(links)} |"


def table(causes: list[Cause]) -> str:
    """Wrong results come first, since nobody is told of them."""
    rows = map(row, sorted(causes, key=lambda cause: not cause.is_silent))
    return "\n".join(["| Cause | Verdict | Fix | Cases |", "|---|---|---|---|", *rows, ""])


def page(causes: list[Cause]) -> str:
    bugs = [cause for cause in causes if not cause.kind]
    counts, sections = [], []
    for compiler in dict.fromkeys(cause.cases[0].compiler for cause in bugs):
        own = [cause for cause in bugs if cause.cases[0].compiler == compiler]
        silent = sum(cause.is_silent for cause in own)
        counts.append(f"{len(own)} on {compiler} ({silent} with wrong results)")
        sections.append(f"## {compiler}, TVM {own[0].cases[0].tvm}\n")
        for route in dict.fromkeys(cause.cases[0].route for cause in own):
            first = [cause for cause in own if cause.cases[0].route == route]
            sections += [f"### `{route}`\n", table(first)]
    sections.append("## Not counted\n")
    for kind, (heading, meaning) in APART.items():
        if apart := [cause for cause in causes if cause.kind == kind]:
            sections += [f"### {heading}\n\n{meaning}\n", table(apart)]
    numbers = {"total": len(bugs), "counts": " and ".join(counts), "apart": len(causes) - len(bugs)}
    numbers["fixed"] = sum(bool(cause.fix) for cause in bugs)
    numbers["fixed_apart"] = sum(bool(cause.fix and cause.kind) for cause in causes)
    numbers["quantization"] = sum(cause.is_of_quantization for cause in bugs)
    labels = ", ".join(f"`{kind}:`" for kind in APART)
    return "\n".join([INTRODUCTION.format(**numbers), *sections, ADDING.format(labels=labels)])


if __name__ == "__main__":
    written = page(read_causes())
    if sys.argv[1:] != ["--check"]:
        PAGE.write_text(written)
    elif PAGE.read_text() != written:
        sys.exit("docs/live-bugs.md is out of date: run python3 scripts/live_bugs.py")
