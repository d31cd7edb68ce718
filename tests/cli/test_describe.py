from notify.cli.describe import one_line


def test_an_answers_metadata_is_shown_whole():
    answer = {"status": "delivered", "metadata": {"paid": True, "code": 7}}

    assert one_line(answer).endswith('delivered metadata={"paid": true, "code": 7}')
