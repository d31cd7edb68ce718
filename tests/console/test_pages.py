import select
import time

import pytest
from selenium.webdriver import Keys

from tests.api.site import key_of
from tests.console.browser import Tab, start_browser
from tests.console.office import HOSTILE_SUBJECT
from tests.harness import eventually

pytestmark = pytest.mark.asyncio(loop_scope="session")
PAGES = {
    "Overview": ("80% of accepted", "Throughput", "Latency", "Closed", "sandbox_rejected"),
    "Search": ("welcome", "statement"),
    "Dead letters": ("statement", "the sandbox refused the message"),
    "Rejections": ("typo-0", "invalid_address"),
    "Suppressions": ("gone@example.com",),
    "Lists": ("spring-news", "1 dispatched, 1 failed, 0 pending"),
    "Kill switch": ("Nothing is paused",),
    "Sandbox": ("Welcome aboard", "new@example.com"),
}


@pytest.fixture(scope="module")
def browser(servers):
    with start_browser() as driver:
        yield driver


@pytest.fixture
def tab(browser, office):
    browser.switch_to.new_window("tab")
    yield (tab := Tab(browser, office.deployment.url))
    browser.switch_to.default_content()
    errors = tab.errors
    print(tab.text)
    browser.close()
    browser.switch_to.window(browser.window_handles[0])
    assert errors == []


async def test_signing_in_and_out_with_the_keyboard(tab):
    tab.driver.get(tab.url)
    tab.type("API key or token", "not-a-key", Keys.ENTER)
    tab.shows("not a known key")

    tab.driver.switch_to.active_element.send_keys(key_of("acme"), Keys.ENTER)
    tab.shows("Overview")
    tab.driver.refresh()
    tab.shows("Overview")
    assert (tab.driver.get_cookies(), tab.run("return localStorage.length")) == ([], 0)

    tab.find("//button[.='Sign out']").send_keys(Keys.ENTER)
    tab.shows("API key or token")
    assert tab.run("return sessionStorage.length") == 0


async def test_a_link_signs_in_and_a_token_that_expires_signs_out(tab, office):
    tab.sign_in(office.keys.token("viewer", "acme"))
    assert tab.driver.current_url == f"{tab.url}#/overview"

    expired = office.keys.token("viewer", "acme", exp=time.time() - 1)
    tab.run(f"sessionStorage.setItem('credential', '{expired}'); location.hash = '#/search'")
    tab.shows("The token has expired. Sign in again.")


async def test_every_page_shows_its_data_and_fits_a_narrow_window(tab):
    tab.driver.set_window_size(500, 900)
    tab.sign_in(key_of("acme"))
    tab.click("1 hour")
    tab.shows("For each 1 min")

    for title, texts in PAGES.items():
        if title != "Overview":
            tab.go(title)
        tab.shows(*texts)
        assert tab.run("return document.documentElement.scrollWidth <= innerWidth"), title
    tab.go("Lists")
    tab.click("spring-news")
    tab.shows("reader@example.com", "Rejected")


async def test_a_search_leads_to_the_story_and_the_content(tab, office):
    [row] = await office.key("acme").found(1, idempotency_key="welcome")
    tab.sign_in(key_of("acme"))

    for text in (row["id"], "welcome", row["provider_message_id"], "New@Example.com"):
        tab.go("Overview")
        tab.go("Search")
        tab.type("Id, key", text, Keys.ENTER)
        tab.shows("Delivered through main")
        assert "statement" not in tab.text
    tab.click("welcome")
    tab.shows("Timeline", "Attempt 1 began", "Welcome aboard", "Message welcome")


async def test_a_hostile_subject_and_body_do_nothing(tab, office):
    tab.sign_in(key_of("acme"))
    tab.go("Sandbox")
    tab.click("<img src=x")
    assert tab.find("//dt[.='Subject']/following-sibling::dd").text == HOSTILE_SUBJECT

    tab.driver.switch_to.frame(tab.find("//iframe"))
    assert tab.run("return origin") == "null"
    tab.driver.switch_to.frame(tab.find("//iframe[@srcdoc]"))
    heading = tab.find("//h1")
    assert heading.text == "Dear customer"
    assert "1, 2, 3" in heading.value_of_css_property("color")
    tab.click("Click")
    tab.click("Submit")

    tab.driver.switch_to.default_content()
    assert tab.driver.title == "Sandbox · Notify"
    assert select.select([office.trap], [], [], 0)[0] == []


async def test_the_policy_blocks_a_foreign_image_and_these_tests_notice(tab):
    tab.sign_in(key_of("acme"))

    tab.run("document.head.append(Object.assign(new Image(), {src: 'data:,'}))")

    tab.until(lambda: len(tab.errors) >= 2)
    assert sorted(tab.errors) == ["A file did not load.", "img-src"]
    tab.run("window.name = ''")


async def test_a_viewer_is_offered_no_actions(tab, office):
    tab.sign_in(office.keys.token("viewer", "acme"))

    for title in ("Dead letters", "Suppressions", "Kill switch"):
        tab.go(title)
        tab.shows(*PAGES[title])
        assert "…" not in tab.text and "Sandbox" not in tab.text


async def test_a_superadmin_picks_a_tenant_and_redrives_after_a_count(tab, office):
    deployment = office.deployment
    tab.sign_in(office.keys.token("superadmin"))
    tab.go("Dead letters")
    tab.find("//option[.='repairs']").click()
    tab.shows("invoice")

    tab.click("Redrive these")
    tab.shows("Redrive 1 notification?")
    await deployment.catch_up()
    assert not [answer for answer in deployment.failed if answer["run"] > 1]
    tab.confirm("Redrive")

    again = await eventually(lambda: [a for a in deployment.failed if a["run"] > 1])
    assert [answer["idempotency_key"] for answer in again] == ["invoice"]


async def test_the_kill_switch_holds_a_message_until_it_is_resumed(tab, office):
    tab.sign_in(office.keys.token("operator", "quiet"))
    tab.go("Kill switch")
    tab.click("Pause sending")
    tab.type("Reason", "A drill")
    tab.confirm("Pause")
    await office.deployment.let_consent_spread()

    held = await office.key("quiet").send(to="held@example.com")
    assert held["outcome"] == "paused"
    tab.shows("A drill")
    tab.click("Resume")
    tab.confirm("Resume")

    await office.key("quiet").found(1, status="delivered")


async def test_a_suppression_is_added_and_lifted_and_a_mistake_explained(tab, office):
    tab.sign_in(key_of("repairs"))
    tab.go("Suppressions")
    tab.shows("No address is suppressed")
    tab.click("Suppress an address")
    tab.type("Email address", "leaver", Keys.ENTER)
    tab.shows("is no email address")

    tab.type("Email address", "@example.com")
    tab.confirm("Suppress")
    await office.key("repairs").found(1, "/v2/suppressions")
    tab.click("Lift")
    tab.confirm("Lift")

    await office.key("repairs").found(0, "/v2/suppressions")
