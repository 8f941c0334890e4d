"""Locates one case of each fix, and counts how often the suspects are where the fix is.

    python3 scripts/located.py [FIX]...

A suspect is right if it is within three lines of an edit. $QUANTFUZZ names the binary.
"""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
NEAR = 3


def edited(fix: str) -> set[tuple[str, int]]:
    """The lines that a fix changes, with those near them."""
    lines, file = set[tuple[str, int]](), ""
    for line in fix.splitlines():
        file = line.removeprefix("file ") if line.startswith("file ") else file
        if edit := re.match(r"(?:after|replace) (\d+)(?:-(\d+))?", line):
            first, last = int(edit[1]), int(edit[2] or edit[1])
            lines.update((file, number) for number in range(first - NEAR, last + NEAR + 1))
    return lines


def located(cases: list[Path]) -> Any:
    binary = os.environ.get("QUANTFUZZ", ROOT / "target/release/quantfuzz")
    command = [binary, "check", "--locate", "--json", *cases]
    answer = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    return answer.get("results", [answer])


def main() -> None:
    stored = (ROOT / "corpus/live").rglob("*.json")
    cases = {json.loads(path.read_text())["expected"].get("id"): path for path in stored}
    paths = [ROOT / f"fixes/{name}.fix" for name in sys.argv[1:]] or sorted(ROOT.glob("fixes/*"))
    texts = {path.stem: path.read_text() for path in paths}
    ended = {name: re.findall(r"^ends (.+)$", text, re.MULTILINE) for name, text in texts.items()}
    chosen = {name: cases[ids[0]] for name, ids in ended.items() if ids}
    named, first, near = Counter[str](), Counter[str](), 0
    for name, result in zip(chosen, located(list(chosen.values())), strict=True):
        suspects, lines = result.get("suspects", [])[:3], edited(texts[name])
        right = [(suspect["file"], suspect["line"]) in lines for suspect in suspects]
        reason = suspects[0]["reason"] if suspects else "none"
        named[reason] += 1
        first[reason] += any(right[:1])
        near += any(right)
        said = ", ".join(f"{suspect['reason']} {suspect['line']}" for suspect in suspects)
        print(f"{right.index(True) + 1 if any(right) else '-'} {name}: {said}")
    for reason, count in named.most_common():
        print(f"{reason}: right first in {first[reason]} of {count}")
    print(f"of {len(chosen)}: {first.total()} first, {near} within three")


if __name__ == "__main__":
    main()
