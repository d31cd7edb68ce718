"""Where the configuration comes from, and whether it or anything that it names has changed."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

import aiohttp

from configuration.file import parse_config, read_config
from configuration.launch import Launch
from configuration.setup import Setup, build_setup
from schemas.errors import NotifyError

_FETCH_TIMEOUT = aiohttp.ClientTimeout(total=5)
_URL_REMEDY = "Check --config_url and --config_apikey."
Stamp = tuple[int, ...] | None


class ConfigSource:
    """Loads the configuration from a file or a URL, and detects changes to it and its files."""

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self._path = None if launch.config_url else Path(launch.config)
        self._own = [Path(name) for name in (self._path, launch.jwt_public_key) if name]
        self._stamps = _stamps(self._own)
        self._session: aiohttp.ClientSession | None = None
        self._etag: str | None = None
        self._fetched = self._loaded = b""

    async def load(self) -> Setup:
        # Stat the files before reading them, so that a change made meanwhile is seen next time.
        self._stamps = _stamps(self._stamps)
        self._loaded = read_config(self._path) if self._path else await self._fetch()
        # In a thread: compiling many tenants' templates must not hold up a commit.
        setup, files = await asyncio.to_thread(self._build, self._loaded)
        self._stamps = {path: self._stamps.get(path) or _stamp(path) for path in self._own + files}
        return setup

    async def changed(self) -> bool:
        return self.files_changed() or (not self._path and await self._fetch() != self._loaded)

    def files_changed(self) -> bool:
        return _stamps(self._stamps) != self._stamps

    async def settle(self) -> None:
        """Wait until the files stop changing: a half-written one can be a valid configuration."""
        before = self._stamps
        while (now := _stamps(before)) != before:
            before = now
            await asyncio.sleep(0.1)

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    def _build(self, document: bytes) -> tuple[Setup, list[Path]]:
        secrets: list[Path] = []
        base = self._path.absolute().parent if self._path else Path.cwd()
        config = parse_config(document, str(self._path or "--config_url"), base, secrets)
        setup = build_setup(config, site=self._launch.site)
        return setup, [*secrets, *setup.template_files]

    async def _fetch(self) -> bytes:
        url, key = self._launch.config_url or "", self._launch.config_apikey
        self._session = self._session or aiohttp.ClientSession(timeout=_FETCH_TIMEOUT)
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        headers |= {"If-None-Match": self._etag} if self._etag else {}
        try:
            async with self._session.get(url, headers=headers, allow_redirects=False) as response:
                if response.status == 200:
                    self._fetched, self._etag = await response.read(), response.headers.get("ETag")
                elif response.status != 304:
                    raise NotifyError(f"--config_url: it answered {response.status}.", _URL_REMEDY)
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            # The error's text can quote the URL, and a secret in it.
            cause = f"--config_url: cannot fetch it ({type(error).__name__})."
            raise NotifyError(cause, _URL_REMEDY) from None
        return self._fetched


def _stamps(paths: Iterable[Path]) -> dict[Path, Stamp]:
    return {path: _stamp(path) for path in paths}


def _stamp(path: Path) -> Stamp:
    """Follows symlinks, since a mounted secret is updated by repointing one."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
