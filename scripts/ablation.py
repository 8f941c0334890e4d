"""Counts the graphs that it takes to find a bug, with each part of the search turned off.

python3 scripts/ablation.py quantfuzz ROUTE=TVM_PATH...

Each TVM_PATH holds a `tvm` package with one bug that ./corpus does not know.
"""

import json
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SEEDS = (1, 2)
MOST_GRAPHS = 80
VARIANTS = {"all": [], "guidance": ["--without", "guidance"], "aiming": ["--without", "aiming"]}


def graphs_to_find(fuzz: list[str], route: str) -> str:
    """The count, with a star if `allclose` passes the graph, or a dash for a miss."""
    with tempfile.TemporaryDirectory() as out:
        flags = ["--route", route, "--cases", str(MOST_GRAPHS), "--jobs", "1", "--json"]
        command = [*fuzz, *flags, "--out", out]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        while process.poll() is None and not any(Path(out).glob("findings/*")):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        report = json.loads(process.communicate()[0])
    if not report["findings"]:
        return "-"
    tally = report["routes"][route]
    return str(sum(tally["verdicts"].values())) + ("*" if tally["allclose"]["missed"] else "")


def main() -> None:
    print("| Bug | Whole | Without guidance | Without aimed inputs |\n|---|---|---|---|")
    for route, tvm in (argument.split("=", 1) for argument in sys.argv[2:]):
        fuzz = [sys.argv[1], "fuzz", "--tvm-path", tvm]
        cells = [
            ", ".join(graphs_to_find([*fuzz, *flags, "--seed", str(seed)], route) for seed in SEEDS)
            for flags in VARIANTS.values()
        ]
        print(f"| {Path(tvm).name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
