"""Runs a command, and prints the peaks of what it holds for each five minutes.

python3 scripts/memory.py quantfuzz fuzz --time 45m
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PERIOD = 300
MEASURES = ["MB", "MB in a worker", "mappings in a worker", "temporary files", "temporary MB"]


def megabytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 >> 20


def mappings(pid: int) -> int:
    return Path(f"/proc/{pid}/maps").read_bytes().count(b"\n")


def descendants(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return children + [later for child in children for later in descendants(child)]


def measure(pid: int, scratch: Path) -> list[int]:
    workers = descendants(pid)
    sizes = [path.stat().st_size for path in scratch.rglob("*")]
    largest = [max(map(each, workers), default=0) for each in (megabytes, mappings)]
    return [megabytes(pid), *largest, len(sizes), sum(sizes) >> 20]


def main() -> None:
    peaks: dict[int, list[int]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        process = subprocess.Popen(sys.argv[1:], env={**os.environ, "TMPDIR": scratch})
        start = time.monotonic()
        while process.poll() is None:
            period = int(time.monotonic() - start) // PERIOD
            try:
                now = measure(process.pid, Path(scratch))
            except OSError:  # A worker or a file went while it was being read.
                continue
            peaks[period] = list(map(max, now, peaks.get(period, now)))
            time.sleep(2)
        left = len(list(Path(scratch).rglob("*")))
    for period, peak in peaks.items():
        each = ", ".join(f"{count} {what}" for count, what in zip(peak, MEASURES, strict=True))
        print(f"to minute {(period + 1) * PERIOD // 60}: {each}", file=sys.stderr)
    print(f"{left} temporary files were left", file=sys.stderr)


if __name__ == "__main__":
    main()
