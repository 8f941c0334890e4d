"""Installs a pinned conda-forge environment. Runs in a throwaway venv that has py-rattler.

The pins file lists the packages wanted, a blank line, then the versions of their dependencies.
"""

from __future__ import annotations

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def main(pins: Path, prefix: Path, scratch: Path) -> None:
    wanted, dependencies = pins.read_text("utf-8").split("\n\n")
    records = await solve(
        ["conda-forge"],
        wanted.splitlines(),
        gateway=Gateway(cache_dir=scratch / "index"),
        constraints=dependencies.splitlines(),
        virtual_packages=VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) // 10**6
    print(f"      {len(records)} packages, {megabytes} MB", file=sys.stderr)
    await install(records, prefix, cache_dir=scratch / "conda", show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    try:
        asyncio.run(main(*map(Path, sys.argv[1:])))
    except Exception as error:  # The library's errors have no common base class.
        sys.exit(f"{type(error).__name__}: {error}")
    # The library's threads can abort a Python that is finalizing.
    os._exit(0)
