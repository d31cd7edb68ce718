import asyncio
import json
import os
import re
import sys
from pathlib import Path

from tests.harness.process import TIMEOUT

PAGE = Path(__file__).parents[2] / "docs" / "debugging.md"


async def test_every_command_on_the_page_runs(deployment):
    await deployment.up()
    (deployment.directory / ".notify.yaml").symlink_to(deployment.path)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    async def run(block):
        script = re.sub(r"(--topic|--group) ", rf"\1 {deployment.name}.", block)
        shell = await asyncio.create_subprocess_exec(
            *("bash", "-euo", "pipefail", "-c", script),
            cwd=deployment.directory,
            env=os.environ | {"PATH": path},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        output, error = await asyncio.wait_for(shell.communicate(), 2 * TIMEOUT)
        assert shell.returncode == 0, block + error.decode()
        return output.decode()

    first, *blocks = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL)
    followed = await run(first)
    ranges, _, rejected, group, saved, verified = await asyncio.gather(*map(run, blocks))

    changes = ["new -> pending", "pending -> sending", "sending", "sending -> delivered"]
    assert re.findall(r"\[(.*?)\]", followed) == changes
    assert saved.splitlines() == followed.splitlines()[1:] == ranges.splitlines()[:-1]
    assert json.loads(ranges.splitlines()[-1])["status"] == "delivered"
    assert json.loads(rejected)["idempotency_key"] == "by-hand"
    assert deployment.topic("notify.requests") in group
    assert "No discrepancies." in verified
