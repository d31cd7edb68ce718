"""Programs from conda-forge, fetched with the user's rattler settings (mirrors, proxies, TLS)."""

import subprocess
import sys
from pathlib import Path

from notify.stack.cache import cache_directory, install_once
from schemas.errors import NotifyError

JAVA = {"openjdk": "21.0.10", "maven": "3.9.16"}
POSTGRES = {"postgresql": "17.10"}
REDIS = {"redis-server": "8.8.0"}


def conda_prefix(packages: dict[str, str], cache: Path | None = None) -> Path:
    """The folder in which these packages are installed, with their programs in `bin`."""
    name = "-".join(f"{package}-{version}" for package, version in packages.items())
    return install_once((cache or cache_directory()) / name, lambda to: _install(packages, to))


def _install(packages: dict[str, str], prefix: Path) -> None:
    specs = [f"{package} =={version}" for package, version in packages.items()]
    command = [sys.executable, "-P", "-m", "notify.stack.conda_install", str(prefix), *specs]
    run = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    if run.returncode:
        cause = run.stdout.strip() or f"exit status {run.returncode}"
        raise NotifyError(
            f"Could not install {', '.join(specs)} from conda-forge: {cause}",
            "Check the network and the free disk space, or name a mirror in "
            "~/.config/rattler/config.toml.",
        )
