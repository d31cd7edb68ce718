import re
import socket

import aiohttp
import yaml

from tests.harness import Process, eventually, reserve_port
from tests.harness.deployment import NOTIFY
from tests.harness.process import TIMEOUT


async def test_dev_gives_a_signed_in_console_with_samples_until_a_provider_is_real(
    servers, tmp_path
):
    port, directory = reserve_port(), tmp_path / "dev"
    dev = Process([*NOTIFY, "dev", "--dir", directory, "-p", port], tmp_path / "dev.log")
    try:
        link = await eventually(lambda: re.search(r"/console#token=(\S+)", dev.text), 6 * TIMEOUT)
        headers = {"Authorization": f"Bearer {link[1]}"}
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", headers=headers) as http:

            async def items(path):
                async with http.get(f"/v2/{path}", params={"tenant": "acme"}) as response:
                    return (await response.json())["items"]

            async def mixed():
                found = {(row["status"], row["attempts"]) for row in await items("deliveries")}
                return found >= {("delivered", 1), ("delivered", 2), ("dead", 1), ("suppressed", 0)}

            await eventually(mixed, every=0.2)
            await eventually(lambda: items("console/lists"))
            await eventually(lambda: items("console/rejections"))
            own = {"tenant": "acme", "idempotency_key": "own", "channel": "email"}
            await http.post("/v2/notify/send", json=own | {"to": "you@example.com", "body": "Hi"})
            await eventually(lambda: "email to you@example.com" in dev.text)

        assert dev.text.partition("Captured messages:\n")[2] == "  email to you@example.com: Hi\n"
        with socket.create_server(("127.0.0.1", 0)) as server:
            smtp = {"type": "smtp", "host": "127.0.0.1", "port": server.getsockname()[1]}
            settings = yaml.safe_load((directory / "notify.yaml").read_text())
            settings["tenants"]["acme"]["providers"]["mail"] = smtp | {"from": "hi@example.com"}
            (directory / "notify.yaml").write_text(yaml.safe_dump(settings))
            await eventually(lambda: "Sample traffic has stopped" in dev.text)
    finally:
        await dev.stop()
