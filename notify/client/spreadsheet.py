"""Reading a table of recipients as people and spreadsheets save one."""

import csv
import re
from collections.abc import Iterator
from io import TextIOWrapper
from itertools import islice
from typing import BinaryIO, NamedTuple

from delivery.addresses import likely_channel
from schemas.errors import BadInput

# What exports call the column that we call `to`, in order of preference.
ADDRESS_COLUMNS = ("to", "address", "recipient")
EMAIL_COLUMNS = ("email", "e_mail", "email_address", "e_mail_address")
PHONE_COLUMNS = ("phone", "phone_number", "mobile", "number")
_DELIMITERS = ",;\t|"
_PREAMBLE_LINES = 30
_ADDRESS = re.compile(r"[^\s@]+@\S+|\+\d[\d\s()-]{6,20}")
_ROUNDED_NUMBER = re.compile(r"\d[.,]\d*[eE]\+\d+")


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # By column name in lower case, with `to` for the address.
    problem: str | None = None


def column_name(header: str) -> str:
    return re.sub(r"[\s-]+", "_", header.strip().lower())


def read_rows(source: BinaryIO, channel: str | None) -> Iterator[Row]:
    """Raises `BadInput` if the file as a whole cannot be read. A row can have its own problem."""
    line = 1
    try:
        with TextIOWrapper(source, encoding="utf-8-sig", newline="") as file:
            start = list(islice(file, _PREAMBLE_LINES))
            delimiter, skipped, names = _find_header(start, channel)
            file.seek(0)
            reader = csv.reader(
                islice(file, skipped, None), delimiter=delimiter, strict=True, skipinitialspace=True
            )
            line = skipped + 1
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if any(cells[1:]) or (any(cells) and not cells[0].startswith("# ")):
                    yield _row(line, names, cells)
                line = skipped + reader.line_num + 1
    except UnicodeDecodeError:
        raise BadInput(
            "invalid_encoding", "the file is not in UTF-8; save it as CSV UTF-8"
        ) from None
    except csv.Error as error:
        raise BadInput("invalid_csv", f"line {line}: {error}; check its quotes") from None


def _find_header(lines: list[str], channel: str | None) -> tuple[str, int, list[str]]:
    """The delimiter, the number of lines before the data, and the columns' names."""
    first_address = None
    for index, line in enumerate(lines):
        splits = {
            d: next(csv.reader([line], delimiter=d, skipinitialspace=True), []) for d in _DELIMITERS
        }
        delimiter = max(splits, key=lambda d: len(splits[d]))
        names = [column_name(cell) for cell in splits[delimiter]]
        # A row such as `ada@example.com,email` is no header, whatever else it holds.
        if any(_ADDRESS.fullmatch(cell.strip()) for cell in splits[delimiter]):
            first_address = index if first_address is None else first_address
        elif address := _address_column(names, channel):
            if first_address is not None:
                cause = (
                    f"line {first_address + 1} has an address, above the header on line {index + 1}"
                )
                raise BadInput("invalid_csv", f"{cause}; move or delete one of them")
            _refuse_repeats(names, index + 1)
            return delimiter, index + 1, ["to" if name == address else name for name in names]
    for index, line in enumerate(lines):
        if likely_channel(line) and not any(delimiter in line for delimiter in _DELIMITERS):
            # An address above it is a row too, if a bad one, and not a title to be skipped.
            return "\x1f", index if first_address is None else min(index, first_address), ["to"]
    raise BadInput("invalid_csv", "no header line has a column named `to`; add one")


def _refuse_repeats(names: list[str], line: int) -> None:
    first: dict[str, int] = {}
    for column, name in enumerate(names, 1):
        if name and first.setdefault(name, column) != column:
            cause = f"line {line}: columns {first[name]} and {column} have the same name"
            raise BadInput("invalid_csv", cause)


def _address_column(names: list[str], channel: str | None) -> str | None:
    if "to" in names:
        return "to"
    particular = {
        None: EMAIL_COLUMNS + PHONE_COLUMNS,
        "email": EMAIL_COLUMNS,
        "sms": PHONE_COLUMNS,
        "whatsapp": PHONE_COLUMNS,
    }
    for group in (particular.get(channel, ()), ADDRESS_COLUMNS):
        found = [name for name in group if name in names]
        if len(found) > 1:
            raise BadInput(
                "invalid_csv", f"both {found[0]} and {found[1]} could be the address; name one `to`"
            )
        if found:
            return found[0]
    return None


def _row(line: int, names: list[str], cells: list[str]) -> Row:
    named = {name: cell for name, cell in zip(names, cells, strict=False) if name and cell}
    # Spreadsheets keep a number as text with a leading apostrophe, or as ="…".
    to = named["to"] = re.sub(r"""^'(?=[+\d][\d ]+$)|^="(.*)"$""", r"\1", named.get("to", ""))
    problem = None
    if any(cells[len(names) :]):
        problem = "has more cells than the header; put quotes around text that holds the delimiter"
    elif not to:
        problem = "to: is empty"
    elif _ROUNDED_NUMBER.fullmatch(to):
        problem = "to: a spreadsheet has rounded this number; format the column as text"
    return Row(line, named, problem)


def as_text(value: object) -> str:
    """A cell that no spreadsheet will run as a formula."""
    text = "" if value is None else str(value)
    return f"'{text}" if text.lstrip()[:1] in tuple("=+-@") or text[:1] in ("\t", "\r") else text
