"""Reading a tenant's templates from their folder."""

from pathlib import Path

from delivery.templates import Templates
from schemas.errors import BadInput

_SUFFIXES = (".txt", ".html", ".json")


def template_paths(folder: Path) -> list[Path]:
    """The folders too, since adding a file changes only its folder. Hidden ones are left out."""
    found = [folder]
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            found += template_paths(path) if path.is_dir() else [path] * (path.suffix in _SUFFIXES)
    return found


def load_templates(folder: Path | None) -> tuple[Templates, list[Path]]:
    if folder is None:
        return Templates({}), []
    path = folder
    try:
        paths, sources = template_paths(folder), {}
        for path in filter(Path.is_file, paths):
            sources[path.relative_to(folder).as_posix()] = path.read_text("utf-8-sig")
    except OSError as error:
        raise BadInput("bad_template", f"cannot read {error.filename}: {error.strerror}") from None
    except UnicodeError:
        raise BadInput("bad_template", f"{path} is not in UTF-8") from None
    return Templates(sources), paths
