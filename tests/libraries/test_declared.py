"""pyproject.toml names what we import, and bounds each library whose insides we use."""

import ast
import gc
import sys
import tomllib
from importlib.metadata import files
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = PYPROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
LOADED_BY_THE_STANDARD_LIBRARY = {"tzdata"}
# Each has tests in this folder.
USED_FROM_INSIDE = [
    *("faust-streaming", "mode-streaming", "aiokafka", "rocksdict", "fastavro", "jinja2", "pyyaml"),
    *("email-validator", "aiosmtplib", "h2", "hpack", "pydantic", "prometheus-client"),
]


def requirements(*groups):
    parsed = [Requirement(line) for group in groups for line in group]
    return {canonicalize_name(each.name): each for each in parsed if each.name != "notify-stream"}


FOR_USERS = requirements(
    PYPROJECT["project"]["dependencies"], *(EXTRAS[name] for name in EXTRAS if name != "dev")
)


def third_party_imports(folders):
    """Each as a dotted name, with a file that imports it."""
    gc.collect()  # On Python 3.11, a finalizer that logs a traceback breaks a running `ast.parse`.
    found = {}
    for path in (path for folder in folders for path in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                found |= {prefix + alias.name: path.relative_to(ROOT) for alias in node.names}
    known = {*sys.stdlib_module_names, *PACKAGES, "tests", "bench"}
    return {name: path for name, path in found.items() if name.partition(".")[0] not in known}


def distributions_by_module(names):
    """By whole module names, since several distributions share `opentelemetry` and `google`."""
    return {
        ".".join(file.with_suffix("").parts).removesuffix(".__init__"): name
        for name in names
        for file in files(name)
        if file.suffix == ".py"
    }


def distribution_of(name, distributions):
    while name and name not in distributions:
        name = name.rpartition(".")[0]
    return distributions.get(name)


def undeclared(imports, declared):
    distributions = distributions_by_module(declared)
    return {name: at for name, at in imports.items() if not distribution_of(name, distributions)}


@pytest.fixture(scope="module")
def source_imports():
    return third_party_imports(PACKAGES)


def test_every_import_of_the_source_is_declared(source_imports):
    assert undeclared(source_imports, FOR_USERS) == {}


def test_every_import_of_the_tests_is_declared():
    assert undeclared(third_party_imports(["tests"]), FOR_USERS | requirements(EXTRAS["dev"])) == {}


def test_users_install_nothing_that_the_source_does_not_import(source_imports):
    distributions = distributions_by_module(FOR_USERS)
    imported = {distribution_of(name, distributions) for name in source_imports}

    assert FOR_USERS.keys() - imported == LOADED_BY_THE_STANDARD_LIBRARY


@pytest.mark.parametrize("name", USED_FROM_INSIDE)
def test_a_library_whose_insides_we_use_has_an_upper_bound(name):
    assert {each.operator for each in FOR_USERS[name].specifier} & {"<", "=="}
