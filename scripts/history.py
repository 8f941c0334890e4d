"""Counts the bugs of an older TVM that its maintainers have since mended.

python3 scripts/history.py quantfuzz OLD_TVM SEED OUT

It fuzzes Relax in OLD_TVM for five minutes, and replays the findings on the pinned TVM. It prints
the minimized ones that the pinned TVM gets right, by their groups.
"""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

ROUTES = "onnx-relax,torch-relax,tflite-relax"


def answer(*command: str) -> Any:
    return json.loads(subprocess.run([*command, "--json"], stdout=subprocess.PIPE).stdout)


def main() -> None:
    quantfuzz, old, seed, out = sys.argv[1:]
    flags = ["--time", "5m", "--jobs", "2", "--no-corpus", "--seed", seed, "--out", out]
    campaign = answer(quantfuzz, "fuzz", "--tvm-path", old, "--route", ROUTES, *flags)
    Path(out, "summary.json").write_text(json.dumps(campaign), "utf-8")
    replayed = answer(quantfuzz, "replay", f"{out}/findings")["results"]
    right = {Path(r["path"]).parent.name for r in replayed if r["verdict"] in ("match", "rounding")}
    mended = [own for own in campaign["findings"] if own["minimized"] and own["id"] in right]
    groups = {own["cause"]: own["title"] for own in mended}
    for cause, title in sorted(groups.items()):
        print(f"{cause}\n    {title}")
    print(f"The pinned TVM gets {len(mended)} findings right, in {len(groups)} groups")


if __name__ == "__main__":
    main()
