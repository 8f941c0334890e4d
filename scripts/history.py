"""Counts the bugs of an older TVM that its maintainers have since mended.

python3 scripts/history.py quantfuzz OLD_TVM SEED OUT

It fuzzes OLD_TVM for five minutes, and replays the findings on the pinned TVM. A cause counts if
it was minimized, and the pinned TVM gets each of its findings right.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any


def answer(*command: str) -> Any:
    return json.loads(subprocess.run([*command, "--json"], stdout=subprocess.PIPE).stdout)


def main() -> None:
    quantfuzz, old, seed, out = sys.argv[1:]
    flags = ["--time", "5m", "--jobs", "2", "--no-corpus", "--seed", seed, "--out", out]
    campaign = answer(quantfuzz, "fuzz", "--tvm-path", old, "--target", "llvm", *flags)
    Path(out, "summary.json").write_text(json.dumps(campaign), "utf-8")
    replayed = answer(quantfuzz, "replay", f"{out}/findings")["results"]
    verdicts = {Path(result["path"]).parent.name: result["verdict"] for result in replayed}
    findings = {finding["id"]: finding for finding in campaign["findings"] if finding["minimized"]}
    causes = [[id for id in cause["findings"] if id in findings] for cause in campaign["causes"]]
    mended = [
        ids for ids in causes if ids and all(verdicts[id] in ("match", "rounding") for id in ids)
    ]
    for first, *others in mended:
        print(f"{findings[first]['title']}" + (f" (and {len(others)} more)" if others else ""))
    print(f"{len(mended)} of {sum(map(bool, causes))} minimized causes are mended")


if __name__ == "__main__":
    main()
