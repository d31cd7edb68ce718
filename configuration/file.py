"""Reading the configuration: YAML, with `${env:NAME}` and `${file:PATH}` filled in."""

import os
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from configuration.yaml_text import read_yaml
from schemas.config import Config
from schemas.errors import NotifyError
from schemas.validation import explain_settings, path_of

REMEDY = "Correct the configuration. `notify generate` prints a commented example."
_REFERENCE = re.compile(r"\$\{(env|file):([^}]*)\}")
_NO_SWEEP = "is not needed: timers are exact, so there is no sweep to tune; remove it"
_UNSUPPORTED_KEYS = {
    ("daemon", "pendingdelay"): _NO_SWEEP,
    ("daemon", "faileddelay"): _NO_SWEEP,
    ("notify", "ratelimit_store"): "is called `ratelimit_store` here, at the top level",
}


def load_config(path: Path) -> Config:
    return parse_config(read_config(path), str(path), path.absolute().parent)


def read_config(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise NotifyError(
            f"Cannot read {path}: {error.strerror}.",
            f"Name the configuration with -f, or make one: notify generate > {path}",
        ) from None


def parse_config(text: bytes, name: str, base: Path, files: list[Path] | None = None) -> Config:
    """Relative paths are taken from `base`. Each `${file:PATH}` is added to `files`."""
    document = read_yaml(text, name)
    if not isinstance(document, dict):
        raise NotifyError(f"{name}: must be a mapping of keys to values.", REMEDY)
    _refuse_unsupported_keys(document)
    try:
        config = Config.model_validate(_resolve(document, "", base, [] if files is None else files))
    except ValidationError as error:
        raise NotifyError(explain_settings(error), REMEDY) from None
    except RecursionError:
        raise NotifyError(f"{name}: an alias refers to itself.", REMEDY) from None
    tenants = {
        name: tenant.model_copy(update={"templates": _located(base, tenant.templates)})
        for name, tenant in config.tenants.items()
        if tenant.templates
    }
    state_dir = _located(base, config.state_dir)
    located = {"state_dir": state_dir, "tenants": config.tenants | tenants}
    return config.model_copy(update=located).with_tenant_ids()


def _located(base: Path, path: str | Path) -> Path:
    return base / os.path.expanduser(path)  # Path's own raises for a user that does not exist.


def _refuse_unsupported_keys(document: dict[Any, Any]) -> None:
    found = [
        f"{section}.{key}: {hint}"
        for (section, key), hint in _UNSUPPORTED_KEYS.items()
        if f"{section}.{key}" in document
        or (isinstance(document.get(section), dict) and key in document[section])
    ]
    if found:
        raise NotifyError("\n".join(found), REMEDY)


def _resolve(value: object, path: str, base: Path, files: list[Path]) -> Any:
    if isinstance(value, dict):
        # A key with nothing after it, as when its lines are commented out, is as if left out.
        return {
            str(key): _resolve(item, f"{path}.{path_of([key])}".lstrip("."), base, files)
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list):
        return [_resolve(item, f"{path}.{index}", base, files) for index, item in enumerate(value)]
    if isinstance(value, str):
        return _REFERENCE.sub(lambda match: _look_up(match[1], match[2], path, base, files), value)
    return value


def _look_up(kind: str, name: str, path: str, base: Path, files: list[Path]) -> str:
    if kind == "env":
        if not os.environ.get(name):
            raise NotifyError(f"{path}: the environment variable {name} is not set.", "Set it.")
        return os.environ[name]
    files.append(_located(base, name))
    try:
        return files[-1].read_text("utf-8-sig").strip()
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not text in UTF-8"
        raise NotifyError(f"{path}: cannot read {name}: {cause}.", REMEDY) from None
