import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from notify.client.spreadsheet import read_rows
from schemas.errors import BadInput

CLEAN = [{"to": "ada@example.com", "name": "Ada, Countess"}, {"to": "bo@example.com", "name": "Bö"}]


def read(directory, text, channel="email"):
    path = directory / "list.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return list(read_rows(path.open("rb"), channel))


@pytest.mark.parametrize(
    "text",
    [
        'to,name\nada@example.com,"Ada, Countess"\nbo@example.com,Bö',
        '\ufeffTO,Name\r\nada@example.com,"Ada, Countess"\r\n\r\n,\r\nbo@example.com,Bö\r\n',
        "sep=;\nName;Email Address;\nAda, Countess;ada@example.com;\nBö;bo@example.com;\n",
        "Customers, January\n\nto\tname\rada@example.com\tAda, Countess\rbo@example.com\tBö\r",
        "Export for ops@acme.example\n2027-01-02\n"
        'to,name\nada@example.com,"Ada, Countess"\n# a note\nbo@example.com,Bö',
        'to, name\n ada@example.com , "Ada, Countess"\nbo@example.com, Bö \n',
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    assert [row.cells for row in read(tmp_path, text)] == CLEAN


def test_a_bare_list_of_addresses_needs_no_header(tmp_path):
    rows = read(tmp_path, "+14155550123\n'+14155550124\n", "sms")

    assert [row.cells["to"] for row in rows] == ["+14155550123", "+14155550124"]


def test_addresses_above_a_header_are_not_passed_over():
    sorted_export = io.BytesIO(b"ada@example.com\nbo@example.com\nemail\nzoe@example.com\n")

    with pytest.raises(BadInput, match="line 1 has an address, above the header on line 3"):
        list(read_rows(sorted_export, "email"))


def test_no_address_of_a_bare_list_is_skipped_as_a_title(tmp_path):
    rows = read(tmp_path, "Guests\nada@example.com,\nbo@example.com,\ncy@example.com")

    assert [row.line for row in rows] == [2, 3, 4]


def test_a_bad_row_is_named_by_its_line_and_the_others_are_read(tmp_path):
    rows = read(tmp_path, 'to,note\n+14155550123,"two\nlines"\n2.2507E+12,\n,x\n+1,a,b\n', "sms")

    assert [(row.line, (row.problem or "").split(";")[0]) for row in rows] == [
        (2, ""),
        (4, "to: a spreadsheet has rounded this number"),
        (5, "to: is empty"),
        (6, "has more cells than the header"),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,city\nAda,London", "no header line has a column named `to`"),
        pytest.param("x" * 140_000, "line 1: field larger", id="one long line"),
        ("to,To\na,b", "line 1: columns 1 and 2 have the same name"),
        ("ada@example.com,email,x,x\nbo@example.com,email", "no header line"),
        pytest.param("to," + ",".join(map(str, [*range(20_000), 0])), "2 and 20002", id="wide"),
        ('to\n"ada@example.com\nbo@example.com', "line 2: unexpected end of data"),
        ("to\nBö".encode("cp1252"), "save it as CSV UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, text)


@given(text=st.lists(st.sampled_from([*',;"\t\n\r\0 ', "to", "a@b.co"])).map("".join))
def test_any_file_gives_rows_or_a_cause(tmp_path, text):
    try:
        assert all(row.cells["to"] or row.problem for row in read(tmp_path, text))
    except BadInput as bad:
        assert bad.message


def test_a_row_that_starts_like_a_comment_is_a_row(tmp_path):
    assert len(read(tmp_path, "order,to\n# 1042,ada@example.com")) == 1
