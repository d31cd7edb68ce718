"""What needs a service of its own. It joins the shared deployment, as a second API server."""

import json
import ssl

import aiohttp
import psutil
import pytest
import pytest_asyncio
import trustme
import yaml

from tests.api.fakes import FakeConfigServer, FakeConsul
from tests.api.site import ApiClient, key_of, message, tenant
from tests.harness import eventually, reserve_port

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest_asyncio.fixture(loop_scope="session")
async def launch(site):
    yield site.deployment.launch
    for service in site.deployment.services[1:]:
        service.kill()


async def test_it_loads_its_configuration_over_http_and_is_listed_while_it_serves(
    site, launch, tmp_path
):
    document = tmp_path / "served.yaml"
    document.write_text(site.deployment.path.read_text())
    async with FakeConfigServer(document) as server, FakeConsul() as consul:
        consul.available = False
        service = launch(
            *("--roles", "api,projector", "--sid", "n2", "--cluster", "blue"),
            *("--config_url", f"{server.url}/notify.yaml", "--config_apikey", server.TOKEN),
            *("--servicediscovery_url", consul.url, "--servicediscovery_apikey", consul.TOKEN),
        )
        await service.until("degraded")
        consul.available = True
        await service.until("ok")

        [listed] = consul.services.values()
        assert listed["Check"]["HTTP"] == f"{service.url}/health/ready"
        assert listed["Meta"] == {"sid": "n2", "cluster": "blue"}
        [child] = psutil.Process(service.popen.pid).children()
        exposed = " ".join([*child.cmdline(), *child.environ().values(), service.text])
        assert server.TOKEN not in exposed and consul.TOKEN not in exposed

        await eventually(lambda: server.unchanged)
        draft = document.with_suffix(".new")
        draft.write_text(document.read_text().replace(key_of("acme"), "served-key"))
        draft.replace(document)
        await eventually(lambda: len(service.lines("config.reloaded")) == 2)
        assert (
            await ApiClient(site.deployment, "served-key", service.url).get("/v2/pauses")
        ).status == 200

        await service.stop()
        assert consul.services == {}


async def test_zerotrust_takes_only_clients_of_our_authority(site, launch, tmp_path):
    ours, other = trustme.CA(), trustme.CA()
    ours.cert_pem.write_to_path(tmp_path / "ca.pem")
    ours.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "svc.pem")
    service = launch(
        *("--roles", "api", "--zerotrust", "--rootcacert", tmp_path / "ca.pem"),
        *("--svccert", tmp_path / "svc.pem", "--svckey", tmp_path / "svc.pem"),
    )
    await eventually(lambda: service.lines("service.started"))

    async def status(authority):
        context = ssl.create_default_context(cafile=tmp_path / "ca.pem")
        if authority:
            authority.issue_cert("client.example").configure_cert(context)
        url = service.url.replace("http:", "https:") + "/v2/notify/send"
        headers = {"Authorization": f"Bearer {key_of('acme')}"}
        async with site.deployment.http.post(
            url, json=message(), headers=headers, ssl=context
        ) as r:
            return r.status

    assert await status(ours) == 202
    for stranger in (other, None):
        with pytest.raises(aiohttp.ClientConnectionError):
            await status(stranger)
    assert "needs --rootcacert" in await site.deployment.cli("run", "--zerotrust", succeeds=False)


async def test_a_listed_tenants_pool_must_open_before_it_is_ready(site, launch, tmp_path):
    name, path = f"{site.deployment.name}_late", tmp_path / "late.yaml"
    text = site.deployment.path.read_text()
    path.write_text(text.replace(f"{site.deployment.name}_own", name))
    service = launch("--roles", "api", "-f", path)

    async def only_the_pool_is_missing():
        checks = (await service.health())["checks"]
        return [check for check, error in checks.items() if error != "ok"] == ["main/database:own"]

    await eventually(only_the_pool_is_missing)
    assert (await service.health())["status"] == "unavailable"
    await site.deployment.new_database(name)
    await service.until("ok")


async def test_doctor_passes_a_sound_deployment_and_gives_each_finding_a_remedy(site, tmp_path):
    deployment, path = site.deployment, tmp_path / "ill.yaml"
    sound = await deployment.cli_json("doctor")
    assert {f["subject"] for f in sound if f["level"] == "ok"} >= {"topics", "clock", "redis"}
    assert "replicas" in {f["subject"] for f in sound if f["level"] == "warning"}

    port = reserve_port()  # Nothing listens there.
    closed = f"http://127.0.0.1:{port}"
    mail = {"type": "smtp", "host": "127.0.0.1", "port": port, "from": "hi@acme.example"}
    chat = {"type": "meta", "base_url": closed, "phone_number_id": "1", "access_token": "t"}
    empty = await deployment.new_database(f"{deployment.name}_empty")
    settings = yaml.safe_load(deployment.path.read_text()) | {"retention": {"history": "1d"}}
    settings["dbpools"]["own"] = empty
    settings["kafka"]["request_topics"] = {deployment.topic("absent"): {}}
    settings["tenants"]["acme"] = tenant("acme", providers={"mail": mail, "chat": chat})
    path.write_text(yaml.safe_dump(settings))

    findings = json.loads(await deployment.cli("doctor", "-f", path, "--json", succeeds=False))

    errors = {f["subject"] for f in findings if f["level"] == "error"}
    unreachable = {"provider acme/mail", "provider acme/chat"}
    assert errors == {"topics", "retention", "database own", *unreachable}
    assert ("provider acme/chat", "cannot hear STOP") in {
        (f["subject"], f["detail"]) for f in findings
    }
    assert all(f["remedy"] for f in findings if f["level"] != "ok")
