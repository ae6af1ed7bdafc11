"""Starting the machine's own Chromium or Firefox through WebDriver, without any traffic of their own."""

import os
import shutil

from selenium import webdriver

NAME = os.environ.get("TEST_BROWSER", "chromium")
BROWSERS, DRIVER = {
    "chromium": (["chromium", "chromium-browser", "google-chrome"], "chromedriver"),
    "firefox": (["firefox-esr", "firefox"], "geckodriver"),
}[NAME]
CHROMIUM_FLAGS = [
    *("--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--disable-smooth-scrolling"),
    *("--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
# The driver turns off updates and reports. These stop the rest, and no name is looked up at all.
FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "dom.push.connection.enabled": False,
    "toolkit.telemetry.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "browser.download.folderList": 2,  # which means the folder in browser.download.dir
}


def programs():
    """The browser and its driver, or None unless both are on PATH. Selenium would otherwise download them."""
    found = next(filter(None, map(shutil.which, BROWSERS)), None), shutil.which(DRIVER)
    return found if all(found) else None


def launch(downloads):
    assert programs(), f"This needs {BROWSERS[0]} and {DRIVER} on PATH."
    options = webdriver.FirefoxOptions() if NAME == "firefox" else webdriver.ChromeOptions()
    options.binary_location, driver = programs()
    options.enable_bidi = True
    if NAME == "firefox":
        options.add_argument("--headless")
        for name, value in (FIREFOX_PREFERENCES | {"browser.download.dir": str(downloads)}).items():
            options.set_preference(name, value)
        return webdriver.Firefox(options, webdriver.FirefoxService(driver))
    for flag in CHROMIUM_FLAGS:
        options.add_argument(flag)
    options.add_experimental_option("prefs", {"download.default_directory": str(downloads)})
    return webdriver.Chrome(options, webdriver.ChromeService(driver))
