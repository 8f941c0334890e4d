"""Runs a command, and prints its memory and that of its largest worker for each five minutes.

python3 scripts/memory.py quantfuzz fuzz --time 45m
"""

import subprocess
import sys
import time
from pathlib import Path

PERIOD = 300


def megabytes(pid: int) -> int:
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 >> 20


def descendants(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for path in lists for child in path.read_text().split()]
    return children + [later for child in children for later in descendants(child)]


def main() -> None:
    process, start = subprocess.Popen(sys.argv[1:]), time.monotonic()
    peaks: dict[int, tuple[int, int]] = {}
    while process.poll() is None:
        period = int(time.monotonic() - start) // PERIOD
        try:
            now = megabytes(process.pid), max(map(megabytes, descendants(process.pid)), default=0)
        except OSError:  # A worker ended while it was being read.
            continue
        own, worker = peaks.get(period, now)
        peaks[period] = max(own, now[0]), max(worker, now[1])
        time.sleep(1)
    for period, (own, worker) in peaks.items():
        minute = (period + 1) * PERIOD // 60
        print(f"to minute {minute}: {own} MB, worker {worker} MB", file=sys.stderr)


if __name__ == "__main__":
    main()
