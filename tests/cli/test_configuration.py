import subprocess
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from configuration.file import load_config, parse_config
from configuration.setup import build_setup
from projections.database import Database
from schemas.errors import NotifyError
from schemas.tenant import Rule
from schemas.vocabulary import Channel
from tests.harness.deployment import NOTIFY

BASE = "hash_key: secret\ndbpools: {main: 'postgresql://'}\n"
SMTP = "{type: smtp, host: h, from: a@example.com"


def boot(text, base=Path()):
    return build_setup(parse_config((BASE + text).encode(), "notify.yaml", base))


def test_the_generated_configuration_boots_with_a_key_of_its_own(tmp_path):
    keys = set()
    for _ in range(2):
        (tmp_path / "notify.yaml").write_bytes(subprocess.check_output([*NOTIFY, "generate"]))
        setup = build_setup(load_config(tmp_path / "notify.yaml"))
        keys.add(setup.config.hash_key.get_secret_value())

    assert len(keys) == 2
    assert setup.config.tenants["acme"].categories["login_code"].ttl
    assert setup.config.tenants["acme"].categories["newsletter"].optional
    assert setup.config.state_dir == tmp_path / "state"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("retyr: {}", "retyr: is not a known key; did you mean retry?"),
        ("retry: {base: 30}", "retry.base: write a number and a unit"),
        ("rate: fast", "rate: write a count per unit of time"),
        ("daemon: {pendingdelay: 5}", "daemon.pendingdelay: is not needed: timers are exact"),
        ("daemon.faileddelay: 5", "daemon.faileddelay: is not needed: timers are exact"),
        (
            "notify: {ratelimit_store: memory}",
            "notify.ratelimit_store: is called `ratelimit_store`",
        ),
        ("default: {dbpool: other}", "default.dbpool: must be one of dbpools"),
        ("domain: ${env:NO_SUCH_VARIABLE}", "domain: the environment variable NO_SUCH_VARIABLE"),
        ("domain: ${file:absent}", "domain: cannot read absent"),
        ("hash_key: hunter2", "line 3: this key is given twice"),
        ("redis: {url: hunter2", "notify.yaml, line 3"),
        ("redis:\n  url: *hunter2", "line 4: found undefined alias"),
        ("redis:\n  url: !hunter2", "line 4: a value that starts with ! needs quotes"),
        ("redis:\n  url: !hunter2!x", "line 4: found undefined tag handle"),
        ("redis:\n  url: &hunter2", "line 4: a value that starts with & needs quotes"),
        ("redis:\n\turl: hunter2", "line 4: found character '\\t'"),
        ("http: {monitoring_key:hunter2}", "line 3: inside { }, put a space after a colon"),
        ("http: {monitoring_key: a,hunter2}", "and quotes around a comma"),
        ("retry: {base: 0.0000001ms}", "retry.base: must be at least 1ms"),
        ("rate: {count: inf, window: 1s}", "rate.count: must be a finite number"),
        ("state_dir:\xa0hunter2\nrate: 1/s", "line 3: there is a no-break space"),
        ("http: {monitoring_key: ''}", "http.monitoring_key: must not be empty"),
        ("a: &a [*a]", "an alias refers to itself"),
        pytest.param(
            "0: &a0 x\n" + "".join(f"{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(22)),
            "aliases repeat too much",
            id="aliases of aliases",
        ),
        ("tenants: {a: {region: XX}}", "tenants.a.region: must be a two-letter country code"),
        ("tenants: {a: {providers: {p: {type: smpt}}}}", "tenants.a.providers.p.type: "),
        (
            f"tenants: {{a: {{providers: {{p: {SMTP}, port: hunter2}}}}}}}}",
            "tenants.a.providers.p.port: ",
        ),
        (
            f"tenants: {{a: {{providers: {{p: {SMTP}, prot: 1}}}}}}}}",
            "p.prot: is not a known key; did you mean port?",
        ),
        (
            f"tenants: {{a: {{providers: {{p: {SMTP}}}, q: {SMTP}}}}}}}}}",
            "tenants.a.routes.email: is required",
        ),
        (
            f"tenants: {{a: {{providers: {{p: {SMTP}}}}}, routes: {{sms: [p]}}}}}}",
            "routes.sms: p cannot send sms",
        ),
        (
            "tenants: {a: {routes: {sms: [p]}}}",
            "tenants.a.routes.sms: there is no provider named p",
        ),
    ],
)
def test_a_wrong_configuration_is_refused_with_the_keys_path(text, cause):
    with pytest.raises(NotifyError) as refusal:
        boot(text)

    assert cause in refusal.value.cause
    assert "hunter2" not in str(refusal.value)


def test_values_come_from_the_environment_and_from_files(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTIFY_TEST_HOST", "example.com")
    (tmp_path / "url").write_bytes(b"\xef\xbb\xbfredis://cache\r\n")

    config = boot(
        "domain: https://${env:NOTIFY_TEST_HOST}/\nredis:\n  url: ${file:url}", tmp_path
    ).config

    assert (config.domain, config.redis.url.get_secret_value()) == (
        "https://example.com",
        "redis://cache",
    )


def test_json_is_read_with_its_escapes():
    setup = boot('tenants: {"a": {"api_keys": "\\ud83d\\ude00"}}')

    assert setup.config.tenants["a"].api_keys[0].get_secret_value() == "😀"


@pytest.mark.parametrize(
    "login",
    ["u:a@hunter2@", "u:hunter2/a@", "u:1/hunter2@", "u:a@b/hunter2@", "u:hunter2/", "u:%ff@"],
)
def test_a_password_that_postgres_would_read_as_a_name_is_refused(login):
    with pytest.raises(NotifyError, match="write @ as %40") as refusal:
        Database("main", f"postgresql://{login}db/notify")

    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    ["postgres://u:a%40b@a:1,b:2/d", "postgresql://a,b/d?user=u@v", "host=a port=1 password=a@b/@"],
)
def test_postgres_is_named_in_any_of_its_own_ways(url):
    assert Database("main", url).name == "main"


@pytest.mark.parametrize("path", ["notify/cli/example.yaml", "docker/notify.yaml"])
def test_a_sample_sandbox_takes_every_channel_until_a_real_provider_is_added(path, monkeypatch):
    monkeypatch.setenv("NOTIFY_HASH_KEY", "key")
    monkeypatch.setenv("NOTIFY_POSTGRES_URL", "postgresql://")
    alone = Path(path).read_text()
    beside = alone.replace("    providers:\n", f"    providers:\n      mail: {SMTP}}}\n")

    before, after = (
        build_setup(parse_config(text.encode(), path, Path())).policy.routes
        for text in (alone, beside)
    )

    assert {channel for _, channel in before} == set(Channel)
    assert after == {("acme", Channel.EMAIL): [Rule(use=["mail"])]}


def test_the_lone_broker_of_the_compose_file_syncs_every_write():
    services = yaml.safe_load(Path("docker-compose.kafka.yml").read_text())["services"]

    assert services["kafka"]["environment"]["KAFKA_LOG_FLUSH_INTERVAL_MESSAGES"] == 1


def test_unquoted_values_stay_the_text_that_was_typed():
    setup = boot(
        "tenants:\n  a:\n    region: NO\n    quiet_hours: {start: 21:00, end: 08:00}\n"
        "    categories:\n    providers: {p: {type: sandbox, from: +15005550006}}"
    )

    tenant = setup.config.tenants["a"]
    assert (tenant.region, tenant.quiet_hours.start.hour) == ("NO", 21)
    assert setup.providers["a", "p"].settings.sender == "+15005550006"


WORDS = st.sampled_from(
    [
        *"{}[],:-&*?!",
        "\n",
        "\n  ",
        ": ",
        " ",
        "tenants",
        "a",
        "rate",
        "routes",
        "sms",
        "use",
        "providers",
        "type",
        "sandbox",
        "1/s",
        "0",
        "limit",
        "null",
        "<<",
        "!!binary",
        "!!set",
    ]
)


@given(st.lists(WORDS, max_size=25).map("".join))
def test_any_text_boots_or_is_refused_with_a_cause(text):
    try:
        assert boot(text).config.hash_key
    except NotifyError as refusal:
        assert refusal.cause
