"""Installs a pinned conda-forge environment. Runs in a throwaway venv that has py-rattler.

The pins file lists the packages wanted, a blank line, then the versions of their dependencies.
"""

from __future__ import annotations

import asyncio
import os
import re
import sys
from pathlib import Path

import mirrors
from rattler import Client, Config, Gateway, VirtualPackage, install, solve


async def main(pins: Path, prefix: Path, downloads: Path) -> None:
    conda = mirrors.conda_settings()
    os.environ.update(mirrors.variables(conda, mirrors.pip_settings()))
    config = Config.from_toml("" if mirrors.is_verifying(conda) else "tls-no-verify = true")
    client, channel = Client.from_config(config), mirrors.channel(conda)
    # A mirror's address may hold a password or a token.
    print("      reading the index of", re.sub(r"(?<=//)[^/]*@|/t/[^/]+", "", channel), flush=True)
    wanted, dependencies = pins.read_text("utf-8").split("\n\n")
    records = await solve(
        [channel],
        wanted.splitlines(),
        gateway=Gateway(cache_dir=downloads / "index", client=client),
        constraints=dependencies.splitlines(),
        virtual_packages=VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) // 10**6
    print(f"      {len(records)} packages, {megabytes} MB", flush=True)
    is_watched = sys.stderr.isatty()
    await install(records, prefix, downloads / "conda", show_progress=is_watched, client=client)


if __name__ == "__main__":
    try:
        asyncio.run(main(*map(Path, sys.argv[1:])))
    except Exception as error:  # The library's errors have no common base class.
        sys.exit(f"{type(error).__name__}: {error}")
    # The library's threads can abort a Python that is finalizing.
    os._exit(0)
