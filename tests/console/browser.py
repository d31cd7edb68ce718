"""A headless browser: Firefox from conda-forge, or the machine's Chromium if that is asked for."""

import os
import shutil
import sys

from selenium import webdriver
from selenium.common import NoSuchElementException, StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from notify.stack.conda import conda_prefix
from tests.harness.process import TIMEOUT

FIREFOX = {"firefox": "157.0", "geckodriver": "0.37.1"}
# Firefox's package expects the system to have these, and a fresh one does not.
LINUX_LIBRARIES = {"gtk3": "3.24.52", "alsa-lib": "1.2.16.1", "dbus": "1.16.2"}
# Kept under the window's name, which outlives a reload.
RECORD_ERRORS = """() => {
  if (window !== top) return;
  const record = (text) => { window.name += `${text}\\n`; };
  console.error = record;
  addEventListener("error", (event) => record(event.message ?? "A file did not load."), true);
  addEventListener("unhandledrejection", (event) => record(event.reason));
  addEventListener("securitypolicyviolation", (event) => record(event.violatedDirective));
}"""


def _firefox():
    prefix = conda_prefix(FIREFOX | (LINUX_LIBRARIES if sys.platform == "linux" else {}))
    options = webdriver.FirefoxOptions()
    options.binary_location = str(prefix / "bin/firefox")
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)  # So it reaches only loopback.
    options.enable_bidi = True
    env = os.environ | {"LD_LIBRARY_PATH": str(prefix / "lib")}
    service = webdriver.FirefoxService(str(prefix / "bin/geckodriver"), env=env)
    return webdriver.Firefox(options, service)


def _chromium():
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert program and driver, "Put chromium and chromedriver on the PATH."
    options = webdriver.ChromeOptions()
    options.binary_location = program
    flags = "headless disable-gpu disable-quic disable-background-networking disable-sync"
    for flag in [*flags.split(), "disable-component-update", "disable-dev-shm-usage"]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.enable_bidi = True
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def start_browser():
    choice = os.environ.get("NOTIFY_TEST_BROWSER", "firefox")
    driver = {"firefox": _firefox, "chromium": _chromium}[choice]()
    driver.script.pin(RECORD_ERRORS)
    return driver


class Tab:
    """Finds things as a reader does, by their words, and waits for them."""

    def __init__(self, driver, url):
        self.driver, self.url = driver, f"{url}/console"

    def until(self, condition, message=""):
        redrawn = (NoSuchElementException, StaleElementReferenceException)
        wait = WebDriverWait(self.driver, TIMEOUT, 0.05, redrawn)
        return wait.until(lambda _: condition(), message)

    def run(self, script):
        return self.driver.execute_script(script)

    def find(self, path):
        return self.until(lambda: self.driver.find_element(By.XPATH, path), path)

    def sign_in(self, credential):
        self.driver.get(f"{self.url}#token={credential}")
        self.find("//aside")

    def go(self, title):
        self.click(title, "//aside")
        self.find(f"//h1[.='{title}']")

    def click(self, words, within=""):
        path = f"{within}//*[self::a or self::button][starts-with(., '{words}')]"
        self.until(lambda: self.find(path).click() is None, path)

    def confirm(self, action):
        self.click(action, "//dialog")
        self.until(lambda: not self.driver.find_elements(By.TAG_NAME, "dialog"), action)

    def type(self, label, *keys):
        self.find(f"//label[starts-with(., '{label}')]/*[2]").send_keys(*keys)

    @property
    def text(self):
        return self.run("return document.body?.innerText ?? ''")

    def shows(self, *texts):
        return self.until(lambda: all(text in self.text for text in texts), texts)

    @property
    def errors(self):
        """Script errors and violations of the content security policy."""
        return self.run("return window.name").splitlines()
