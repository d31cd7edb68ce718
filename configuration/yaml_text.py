"""YAML whose values stay text, and whose errors quote none of it."""

import re
from typing import Any, NoReturn

import yaml

from schemas.errors import NotifyError

_REMEDY = 'Indent with spaces. Put quotes around a value with punctuation, such as "${env:NAME}".'
_TAGS = {f"tag:yaml.org,2002:{name}" for name in ("str", "null", "merge")}
_QUOTED = re.compile(r"""(?<!\w)(['"])(?:\\.|[^\\])*?\1""")
_SYNTAX = re.compile(r"<[a-z ]+>|\W|\\t")
_MOST_VALUES_PER_CHARACTER = 100


class _Loader(yaml.SafeLoader):
    """A YAML loader that keeps scalars as text, and refuses input that would be misread."""

    # YAML would make numbers of +15005550006 and 21:00, and false of the country NO.
    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag in _TAGS]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: bytes) -> None:
        super().__init__(text)
        self._values = 0
        self._sizes: dict[yaml.Node, int] = {}

    def scan_plain(self) -> Any:
        token = super().scan_plain()
        if "\xa0" in token.value:
            _refuse("there is a no-break space, as in text copied from a web page", token)
        return token

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event, before = self.peek_event(), self._values  # type: ignore[no-untyped-call]
        if getattr(event, "tag", None) not in (None, *_TAGS):
            _refuse("a value that starts with ! needs quotes", event)
        if event.anchor and getattr(event, "value", None) == "":
            _refuse("a value that starts with & needs quotes", event)
        node = super().compose_node(parent, index)
        self._values += self._sizes.get(node, 1)
        self._sizes.setdefault(node, self._values - before)
        if self._values > _MOST_VALUES_PER_CHARACTER * (self.index + 1):
            _refuse("aliases repeat too much", event)
        return node

    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        # JSON escapes an emoji as two halves, which the library leaves apart.
        node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        if "\0" in node.value:
            _refuse("a value holds a NUL", node)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, value in node.value:
            # As in {password:abc} and {from: Acme, Inc}, of which a part would be dropped.
            if node.flow_style and value.value == "" and not value.style:
                _refuse("inside { }, put a space after a colon, and quotes around a comma", key)
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    _refuse("this key is given twice", key)
                seen.add(key.value)
        return node


def _refuse(problem: str, place: Any) -> NoReturn:
    raise yaml.MarkedYAMLError(None, None, problem, place.start_mark)


def read_yaml(text: bytes, name: str) -> Any:
    try:
        loader = _Loader(text)
        return loader.get_single_data()
    except yaml.MarkedYAMLError as error:
        # The library quotes the line, and the word that it found, and either may be a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        problem = _QUOTED.sub(_if_syntax, error.problem or "")
    except yaml.YAMLError:
        raise NotifyError(f"{name}: is not text in UTF-8.", "Save it as UTF-8.") from None
    except (ValueError, OverflowError):
        line, problem = loader.line + 1, "a backslash is followed by the code of no character"
    except RecursionError:
        line, problem = loader.line + 1, "it is nested too deeply"
    raise NotifyError(f"{name}, line {line}: {problem}", _REMEDY)


def _if_syntax(quoted: re.Match[str]) -> str:
    return quoted[0] if _SYNTAX.fullmatch(quoted[0][1:-1]) else "(not shown)"
