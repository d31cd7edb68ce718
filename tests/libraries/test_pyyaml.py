"""PyYAML calls each method of its scanner and composer that our loader overrides."""

import pytest

from configuration.yaml_text import read_yaml
from schemas.errors import NotifyError


def test_our_resolvers_leave_only_null_and_merge():
    text = b"{a: NO, b: 21:00, c: null, <<: {d: 1}}"

    assert read_yaml(text, "file") == {"a": "NO", "b": "21:00", "c": None, "d": "1"}


def test_scalars_pass_through_our_composer():
    assert read_yaml(rb'"\ud83d\ude00"', "file") == "\N{GRINNING FACE}"


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("b: x\xa0y", "no-break space"),
        ("b: !tag x", "starts with !"),
        ("b: &anchor", "starts with &"),
        ("a: again", "given twice"),
        ("b: {key:value}", "space after a colon"),
        (r'b: "\UFFFFFFFF"', "code of no character"),
    ],
)
def test_our_checks_see_tokens_events_and_nodes_with_their_lines(line, problem):
    with pytest.raises(NotifyError, match=f"line 2: .*{problem}"):
        read_yaml(f"a: first\n{line}".encode(), "file")


def test_an_alias_gives_the_same_node_so_that_its_size_is_counted():
    lines = [f"k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]" for n in range(1, 7)]

    with pytest.raises(NotifyError, match="aliases repeat too much"):
        read_yaml("\n".join(["k0: &k0 x", *lines]).encode(), "file")


def test_pyyaml_quotes_what_it_found_so_that_we_can_hide_it():
    with pytest.raises(NotifyError, match=r"undefined alias \(not shown\)"):
        read_yaml(b"a: *secret", "file")
