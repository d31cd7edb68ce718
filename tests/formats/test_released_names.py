from pathlib import Path

from tests.formats.released_names import public_names


def test_every_name_that_the_first_release_published_still_stands():
    released = (Path(__file__).parent / "v1/names.txt").read_text().splitlines()

    assert set(released) - set(public_names()) == set()
