import pytest

from delivery.links import Links, Subscription
from delivery.templates import Templates
from delivery.text import sms_segments, text_of_html
from schemas.errors import BadInput
from schemas.vocabulary import Channel
from tests.delivery.story import admitted, policy_with
from tests.harness import request

NAME = "O'Dea & <b>Sons</b> <!channel> \"\\"


def render(source, file="sms.txt", channel=Channel.SMS, **variables):
    return Templates({f"t/{file}": source}).render("t", channel, None, variables)


def test_escaping_fits_the_target():
    files = dict.fromkeys(("email.subject.txt", "email.txt", "sms.txt"), "{{ name }}")
    files |= {"email.html": "<p>{{ name }}</p>", "chat.txt": "*{{ name }}* <!here>"}
    files["webhook.json"] = '{"quoted": "{{ name }}", "whole": {{ name|tojson }}}'
    templates = Templates({f"t/{file}": source for file, source in files.items()})
    channels = (Channel.EMAIL, Channel.SMS, Channel.CHAT, Channel.WEBHOOK)

    email, sms, chat, hook = (templates.render("t", c, None, {"name": NAME}) for c in channels)

    assert email.subject == email.body == sms.body == NAME
    assert email.html == "<p>O&#39;Dea &amp; &lt;b&gt;Sons&lt;/b&gt; &lt;!channel&gt; &#34;\\</p>"
    assert chat.body == "*O'Dea &amp; &lt;b&gt;Sons&lt;/b&gt; &lt;!channel&gt; \"\\* <!here>"
    assert hook.data == {"quoted": NAME, "whole": NAME}


def test_a_variable_cannot_add_a_header_line():
    rendered = render(
        "Order {{ n }}", "email.subject.txt", Channel.EMAIL, n="42\r\nBcc: eve@example.net"
    )

    assert rendered.subject == "Order 42 Bcc: eve@example.net"


def test_a_layout_and_a_macro_escape_once():
    sources = {
        "_layout.html": "<main>{% block it %}{% endblock %}</main>",
        "t/email.html": '{% extends "_layout.html" %}'
        "{% macro bold(x) %}<b>{{ x }}</b>{% endmacro %}"
        "{% block it %}{{ bold(name) }}{% endblock %}",
    }

    assert (
        Templates(sources).render("t", Channel.EMAIL, None, {"name": "&"}).html
        == "<main><b>&amp;</b></main>"
    )


@pytest.mark.parametrize(
    ("locale", "text"),
    [
        ("fr-CI", "ivoirien"),
        ("fr_ci", "ivoirien"),
        ("fr-CA", "français"),
        ("de", "default"),
        (None, "default"),
    ],
)
def test_a_locale_falls_back_to_its_language_and_then_to_the_default(locale, text):
    sources = {"t/sms.txt": "default", "t/fr/sms.txt": "français", "t/fr-CI/sms.txt": "ivoirien"}

    assert Templates(sources).render("t", Channel.SMS, locale, {}).body == text


@pytest.mark.parametrize(
    ("source", "name"),
    [("{{ code }}", "code"), ("{{ order.total }}", "total"), ("{{ order['a-b'] }}", "a-b")],
)
def test_a_missing_variable_is_named(source, name):
    with pytest.raises(BadInput, match=f"t/sms.txt needs the variable {name}$"):
        render(source, order={})


@pytest.mark.parametrize("user", ["ada", "it's 'ada'", "4471", 4471])
@pytest.mark.parametrize(
    "source", ["{{ prices[user] }}", "{{ [prices]|map(attribute=user)|join }}"]
)
def test_what_is_missing_is_not_named_if_the_name_is_the_callers_data(source, user):
    with pytest.raises(BadInput, match=r"t/sms\.txt needs an item that is not there$"):
        render(source, prices={}, user=user)


def test_a_callers_text_is_never_a_template_and_items_is_the_callers():
    assert render("{{ order.items[0] }}", order={"items": ["{{ 7 * 7 }}"]}).body == "{{ 7 * 7 }}"
    assert admitted(request("k", body="{{ 7 * 7 }}"), policy_with()).content.body == "{{ 7 * 7 }}"


@pytest.mark.parametrize(
    "source",
    [
        "{{ rows.__class__.__mro__ }}",
        "{{ rows.append(1) }}",
        "{% for a in rows %}{% for b in rows %}{% for c in rows %}"
        "{% endfor %}{% endfor %}{% endfor %}",
        "{% for a in range(9999) %}{{ 'x' * 999 }}{% endfor %}",
        "{{ 'x' * size }}",
        "{{ 9 ** size }}",
        "{{ 'x'.ljust(size) }}",
        "{{ '%999999999d' % 1 }}",
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}",
    ],
)
def test_a_template_cannot_escape_or_run_away(source):
    with pytest.raises(BadInput) as refusal:
        render(source, rows=list(range(5000)), size=10**10)

    assert refusal.value.code == "render_failed"


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        ({"t/sms.txt": "a\n{{ oops"}, "t/sms.txt: line 2"),
        ({"t/sm.txt": ""}, "did you mean sms.txt"),
        ({"t/email.html": '{% extends "_gone.html" %}'}, "refers to _gone.html"),
    ],
)
def test_a_broken_template_is_named_when_it_is_loaded(sources, cause):
    with pytest.raises(BadInput, match=cause):
        Templates(sources)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a" * 160, ("GSM-7", 1)),
        ("a" * 159 + "€", ("GSM-7", 2)),
        ("a" * 152 + "€" + "a" * 152, ("GSM-7", 3)),
        ("ê" * 70, ("UCS-2", 1)),
        ("a" * 69 + "🙂", ("UCS-2", 2)),
    ],
)
def test_sms_segments(text, expected):
    assert sms_segments(text) == expected


def test_html_mail_gets_a_text_part():
    html = '<style>p {}</style><h1>Hi &amp;\n bye</h1><ul><li>One</li><li><a href="https://x.example/?a=1&amp;b">Two</a></li></ul>'

    content = admitted(request("k", body=None, html=html), policy_with()).content

    assert content.body == text_of_html(html) == "Hi & bye\n\nOne\nTwo (https://x.example/?a=1&b)"


def test_attachments_are_decoded_and_typed():
    file = {"filename": "a.pdf", "content": "aGVs\nbG8="}
    policy = policy_with()

    [attachment] = admitted(request("k", attachments=[file]), policy).content.attachments
    refusal = admitted(request("k", attachments=[file | {"content": "%"}]), policy)

    assert (attachment.content, attachment.content_type) == (b"hello", "application/pdf")
    assert refusal.message == "attachments.0.content: must be base64"


def test_an_unsubscribe_link_can_be_neither_read_nor_forged():
    subscription = Subscription("acme", "news", Channel.EMAIL, "ada@example.com")
    token = Links("key").unsubscribe_url("https://n.example", subscription).rpartition("/")[2]

    assert Links("key").read(token) == subscription
    assert [Links("other").read(token), Links("key").read(token[1:]), Links("key").read("é")] == [
        None
    ] * 3
    assert "ada" not in token
