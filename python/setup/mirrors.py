"""How the user's conda reaches conda-forge. py-rattler reads none of conda's configuration."""

from __future__ import annotations

import ast
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

CHANNEL = "conda-forge"
Settings = dict[str, Any]


def condarc_files() -> list[Path]:
    """Conda's and mamba's files, each overriding those before it."""
    get, home = os.environ.get, Path.home()
    root = get("CONDA_ROOT") or (get("CONDA_EXE") and Path(os.environ["CONDA_EXE"]).parent.parent)
    xdg = get("XDG_CONFIG_HOME") and Path(os.environ["XDG_CONFIG_HOME"], "conda")

    def within(*folders: Any) -> list[Path]:
        return [
            file
            for folder in map(Path, filter(None, folders))
            for pattern in (".condarc", "condarc", "condarc.d/*.y*ml", ".mambarc")
            for file in sorted(folder.glob(pattern))
        ]

    files = [
        *within("/etc/conda", "/var/lib/conda", root, get("MAMBA_ROOT_PREFIX")),
        *within(xdg, home / ".config/conda", home / ".conda"),
        *(home / ".condarc", home / ".mambarc"),
        *within(get("CONDA_PREFIX")),
        *(Path(os.environ[name]) for name in ("CONDARC", "MAMBARC") if get(name)),
    ]
    return [file for file in files if file.is_file()]


def conda_settings() -> Settings:
    settings: Settings = {}
    for file in condarc_files():
        for key, value in (YAML(typ="safe").load(file) or {}).items():
            earlier = settings.get(key)
            if isinstance(earlier, dict) and isinstance(value, dict):
                value = earlier | value
            elif isinstance(earlier, list) and isinstance(value, list):
                value = value + earlier
            settings[key] = value
    for key in ("channel_alias", "ssl_verify"):
        settings[key] = os.environ.get(f"CONDA_{key.upper()}") or settings.get(key)
    named = os.environ.get("CONDA_CHANNELS", "").split(",")
    return settings | {"channels": named + (settings.get("channels") or [])}


def pip_settings() -> Settings:
    command = [sys.executable, "-m", "pip", "config", "list"]
    lines = subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines()
    listed = dict(line.split("=", 1) for line in lines if "=" in line)
    return {
        key.removeprefix(section): ast.literal_eval(value)
        for section in ("global.", "install.", ":env:.")
        for key, value in listed.items()
        if key.startswith(section)
    }


def channel(conda: Settings) -> str:
    def entry(key: str) -> Any:
        return (conda.get(key) or {}).get(CHANNEL)

    urls = [url.rstrip("/") for url in conda["channels"] if "://" in url]
    bases = filter(None, (entry("custom_channels"), conda["channel_alias"]))
    choices = [
        *(entry("mirrored_channels") or entry("custom_multichannels") or []),
        *(url for url in urls if url.endswith(CHANNEL)),
        *(f"{base.rstrip('/')}/{CHANNEL}" for base in bases),
        CHANNEL,
    ]
    return os.path.expandvars(str(choices[0]))


def is_verifying(conda: Settings) -> bool:
    return str(conda["ssl_verify"]).lower() not in ("false", "no", "off", "0")


def variables(conda: Settings, pip: Settings) -> dict[str, str]:
    """The proxies and certificates, as py-rattler reads them. pip's serve where conda has none."""
    proxies = conda.get("proxy_servers") or {}
    found = {f"{to.upper()}_PROXY": proxies.get(to) or pip.get("proxy") for to in ("http", "https")}
    bundles = [conda["ssl_verify"], *map(os.environ.get, ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))]
    for bundle in (pip.get("cert"), *reversed(bundles)):
        if isinstance(bundle, str) and os.path.exists(path := os.path.expanduser(bundle)):
            found["SSL_CERT_DIR" if os.path.isdir(path) else "SSL_CERT_FILE"] = path
    return {name: os.path.expandvars(value) for name, value in found.items() if value}
