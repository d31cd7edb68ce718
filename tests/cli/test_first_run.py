import os
import shutil
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.specifiers import SpecifierSet

from notify.cli.dev.site import write_config
from notify.stack import Endpoints
from tests.harness.deployment import NOTIFY

ROOT = Path(__file__).parents[2]
SERVERS = Endpoints("127.0.0.1:1", "postgresql://127.0.0.1:2/notify", "redis://127.0.0.1:3")


def plan_of_make_demo(folder, **minor_versions):
    """On a machine whose only Pythons are these: the real one, claiming another version."""
    for name in ("Makefile", "pyproject.toml", "requirements.lock"):
        shutil.copy(ROOT / name, folder)
    for name, minor in minor_versions.items():
        claim = f"import ensurepip, sys; sys.version_info = (3, {minor}, 0)"
        (folder / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{claim}; $2"\n')
        (folder / name).chmod(0o755)
    command = [shutil.which("make"), "--dry-run", "demo"]
    return subprocess.run(
        command, cwd=folder, env={"PATH": str(folder)}, capture_output=True, text=True
    )


@pytest.mark.parametrize("minor", [10, 11, 14, 15])
def test_make_takes_exactly_the_pythons_that_the_package_allows(tmp_path, minor):
    allowed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["requires-python"]

    run = plan_of_make_demo(tmp_path, python3=minor)

    if f"3.{minor}" in SpecifierSet(allowed):
        assert run.stdout.startswith("python3 -m venv")
    else:
        assert run.returncode and "needs Python 3.11 to 3.14" in run.stderr


def test_make_passes_over_a_python_that_is_too_new(tmp_path):
    run = plan_of_make_demo(tmp_path, **{"python3": 15, "python3.12": 12})

    assert run.stdout.startswith("python3.12 -m venv")


def test_dev_keeps_what_its_user_wrote_in_the_configuration(tmp_path):
    path = tmp_path / "notify.yaml"
    own = {"domain": "https://tunnel.example.com", "dbpools": {"bank": "postgresql:///bank"}}
    write_config(path, SERVERS, 8080, own)
    written = yaml.safe_load(commented := path.read_text() + "# A note.\n")
    path.write_text(commented)

    write_config(path, SERVERS, 8080, written)

    assert path.read_text() == commented
    assert (written["domain"], list(written["dbpools"])) == (own["domain"], ["bank", "main"])


def test_dev_moves_its_own_domain_with_the_port(tmp_path):
    write_config(path := tmp_path / "notify.yaml", SERVERS, 9, {"domain": "http://127.0.0.1:8080"})

    assert yaml.safe_load(path.read_text())["domain"] == "http://127.0.0.1:9"


def test_dev_refuses_a_port_in_use_before_it_starts_anything(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [*NOTIFY, "dev", "-p", str(taken.getsockname()[1])]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert run.returncode == 1 and "Address already in use" in run.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_command_beside_dev_is_told_of_its_configuration(tmp_path):
    (tmp_path / ".notify").mkdir()
    (tmp_path / ".notify/notify.yaml").touch()

    run = subprocess.run([*NOTIFY, "doctor"], cwd=tmp_path, capture_output=True, text=True)

    assert run.returncode == 1 and "-f .notify/notify.yaml" in run.stderr


def test_a_generated_hash_key_is_not_for_every_user_to_read(tmp_path):
    with (path := tmp_path / ".notify.yaml").open("w") as file:
        path.chmod(0o644)
        subprocess.run([*NOTIFY, "generate"], stdout=file, check=True)

    assert path.stat().st_mode & 0o777 == 0o640


def test_the_example_project_stops_its_servers_when_a_step_fails(servers, tmp_path):
    shop = shutil.copytree(ROOT / "examples/shop", tmp_path / "shop")
    (shop / "templates/login_code/sms.txt").write_text("{% broken")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

    run = subprocess.run(
        [shop / "run.sh"], env=os.environ | {"PATH": path}, capture_output=True, text=True
    )

    assert run.returncode and "sms.txt" in run.stderr
    assert "No server is running" in run.stderr
