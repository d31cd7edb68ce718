"""Rendering one template file: sandboxed, bounded, and escaped for its output format."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from itertools import count
from typing import Any

from jinja2 import (
    DictLoader,
    StrictUndefined,
    Template,
    TemplateSyntaxError,
    UndefinedError,
    meta,
    nodes,
)
from jinja2.sandbox import ImmutableSandboxedEnvironment
from markupsafe import Markup, escape

from schemas.errors import BadInput
from schemas.request import MAX_REQUEST_BYTES
from schemas.validation import path_of

# Time is bounded by counting loop iterations and calls, so a render always gives the same result.
MAX_STEPS = 50_000
MAX_OUTPUT = MAX_REQUEST_BYTES
_SLACK = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
_ESCAPES: dict[str, Callable[[str], str]] = {
    "html": escape,
    "json": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "slack": lambda text: text.translate(_SLACK),
}
# These build text of a size that their argument names, before the output is measured.
_PADDING = frozenset(
    {"center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice"}
)
_WIDE_FORMAT = re.compile(r"[%:][^%{}a-zA-Z]{0,8}(\d{5}|\*)")
_WORDS = re.compile(r"""(?<=['"])[\w.-]+(?=['"])|\w+""")


_steps = ContextVar[Iterator[int]]("steps")


class _OverBudget(Exception):
    pass


class _Sandbox(ImmutableSandboxedEnvironment):
    """A Jinja environment that escapes values, and limits a template's steps and output."""

    intercepted_binops = frozenset({"*", "**", "%"})

    def __init__(self, sources: Mapping[str, str], escaped: Callable[[str], str] | None) -> None:
        def finalize(value: object) -> object:
            text = "" if value is None else value
            return text if not escaped or isinstance(text, Markup) else Markup(escaped(str(text)))

        super().__init__(
            loader=DictLoader(sources),
            undefined=StrictUndefined,
            autoescape=bool(escaped),
            finalize=finalize,
            auto_reload=False,
            cache_size=-1,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self.filters = {name: f for name, f in self.filters.items() if name not in _PADDING}
        self.filters["counted"] = self._counted
        del self.globals["lipsum"]

    def _parse(self, source: str, name: str | None, filename: str | None) -> nodes.Template:
        tree = super()._parse(source, name, filename)
        for loop in tree.find_all(nodes.For):
            loop.iter = nodes.Filter(loop.iter, "counted", [], [], None, None, lineno=loop.lineno)
        return tree

    def getattr(self, obj: Any, attribute: str) -> Any:
        # `order.items` means the caller's items, and not the dictionary's method.
        if type(obj) is dict and attribute in obj:
            return obj[attribute]
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        return attr not in _PADDING and super().is_safe_attribute(obj, attr, value)

    def call(self, context: Any, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._step()
        return super().call(context, obj, *args, **kwargs)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        numbers = isinstance(left, int | float) and isinstance(right, int | float)
        if operator == "%":
            too_much = bool(isinstance(left, str) and _WIDE_FORMAT.search(left))
        elif numbers:
            too_much = max(abs(left), abs(right)) > (1e30 if operator == "*" else 1000)
        else:
            sizes = [side if isinstance(side, int) else len(side) for side in (left, right)]
            too_much = sizes[0] * sizes[1] > MAX_OUTPUT
        if too_much:
            raise _OverBudget
        return super().call_binop(context, operator, left, right)

    def _counted(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self._step()
            yield item

    def _step(self) -> None:
        if next(_steps.get()) > MAX_STEPS:
            raise _OverBudget


class Sandboxes:
    """Compiles and renders a tenant's template files, with one sandbox for each kind of escaping.

    A file's name chooses the escaping, which also applies to everything that it includes.
    """

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = sources
        self._words = {word for source in sources.values() for word in _WORDS.findall(source)}
        self._by_kind: dict[str, _Sandbox] = {}
        self._compiled: dict[str, tuple[_Sandbox, Template]] = {}

    def compile(self, path: str) -> None:
        kind = "slack" if path.endswith("chat.txt") else path.rpartition(".")[2]
        if kind not in self._by_kind:
            self._by_kind[kind] = _Sandbox(self._sources, _ESCAPES.get(kind))
        sandbox = self._by_kind[kind]
        try:
            self._compiled[path] = sandbox, sandbox.get_template(path)
        except TemplateSyntaxError as error:
            raise BadInput("bad_template", f"line {error.lineno}: {error.message}", path) from None
        for name in meta.find_referenced_templates(sandbox.parse(self._sources[path])):
            if name and name not in self._sources:
                raise BadInput("bad_template", f"refers to {name}, which does not exist", path)

    def variables(self, path: str, within: tuple[str, ...] = ()) -> set[str]:
        """The variables that a file uses, with those of the files that it extends and includes."""
        tree = self._compiled[path][0].parse(self._sources[path])
        names = meta.find_undeclared_variables(tree)
        for other in meta.find_referenced_templates(tree):
            if other and other not in within:
                names |= self.variables(other, (*within, path))
        return names

    def render(self, path: str, variables: Mapping[str, Any]) -> str:
        _, template = self._compiled[path]
        _steps.set(count())
        size, pieces = 0, []
        try:
            for piece in template.generate(variables):
                size += len(piece)
                if size > MAX_OUTPUT:
                    raise _OverBudget
                pieces.append(piece)
        except UndefinedError as error:
            name = path_of(re.findall(r"'([^']*)'", error.message or "")[-1:])
            # In `prices[user]`, what is missing is named by the caller's data.
            need = f"the variable {name}" if name in self._words else "an item that is not there"
            raise BadInput("missing_variable", f"{path} needs {need}", "data") from None
        except (_OverBudget, RecursionError, OverflowError, MemoryError):
            cause = f"{path} took over {MAX_STEPS} steps, or wrote over {MAX_OUTPUT // 1024} KB"
            raise BadInput("render_failed", cause, "template") from None
        except Exception as error:  # Its text can quote the caller's data.
            cause = f"{path} failed on this data ({type(error).__name__})"
            raise BadInput("render_failed", cause, "template") from None
        return "".join(pieces)
