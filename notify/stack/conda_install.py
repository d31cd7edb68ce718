"""`python -m notify.stack.conda_install PREFIX SPEC…` prints its error, if it has one.

It has a process of its own because rattler's threads crash an interpreter that exits under them.
"""

import asyncio
import os
import signal
import sys
from pathlib import Path

import rattler

from notify.stack.cache import cache_directory


async def _install(prefix: Path, specs: list[str]) -> None:

    downloads = cache_directory() / "downloads"
    config = rattler.Config.load_from_default_locations("notify")
    client = rattler.Client.from_config(config)
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway.from_config(config, downloads / "repodata", client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=downloads / "packages",
        client=client,
        show_progress=sys.stderr.isatty(),
    )


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        asyncio.run(_install(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:  # rattler's errors share no base class.
        print(error, flush=True)
        os._exit(1)
    os._exit(0)
