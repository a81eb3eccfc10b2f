"""The report in headless Chromium."""

import json
import os
import shutil

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from support import AWKWARD

import capsjax

# The last two leave the browser with no way to reach another machine.
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1100,900"),
    *("--no-first-run", "--disable-sync", "--disable-component-update", "--disable-quic"),
    *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
]


@pytest.fixture
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (chromium and driver):
        stop = pytest.fail if os.environ.get("CAPSJAX_REQUIRE_BROWSER") else pytest.skip
        stop("The report's browser test needs chromium and chromedriver on PATH.")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    for flag in FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.get("about:blank")
        browser.get_log("performance")  # drops what its own start page loaded
        yield browser


def test_the_page_responds_offline_and_shows_names_as_text(browser, report):
    def find(selector):
        return browser.find_elements(By.CSS_SELECTOR, selector)

    def redrawn():
        script = "return [...arguments[0].getContext('2d').getImageData(0, 0, 14, 14).data]"
        return np.array(browser.execute_script(script, *find("#after"))).reshape(14, 14, 4)[..., :1]

    browser.get(report.page.as_uri())
    assert browser.execute_script("return [...document.images].every(x => x.naturalWidth)")

    run = capsjax.load(report.run)
    subject = find("#sliders .chooser img")[1]
    image = capsjax.analysis.load_test_images(run).images[int(subject.get_attribute("alt")[6:])]
    expected = 255 * capsjax.analysis.perturbations(run, image, amounts=[0, 0.5]).images
    number = np.ptp(expected, 1).max((1, 2, 3)).argmax()
    subject.click()
    before = redrawn()
    find("#numbers input")[number].send_keys(Keys.END)
    assert abs(redrawn() - before).max() > 10
    assert abs([before, redrawn()] - expected[number]).max() < 3
    find("#reset")[0].click()
    assert (redrawn() == before).all()

    find("#steps .chooser img")[1].click()
    steps, pictures = capsjax.analysis.routing_steps(run, image), set()
    for index, scores in enumerate(steps.scores):
        assert find("#iteration")[0].text == f"Iteration {index + 1} of 3"
        shown = [float(x.text) for x in find("#bars span:first-child")]
        assert shown == pytest.approx(scores, abs=0.006)
        pictures.add(find("#support")[0].screenshot_as_png)
        find("#next")[0].click()
    assert len(pictures) == 3

    for selector in ("#bars span:last-child", "#sliders .chooser span"):
        assert {x.get_attribute("textContent") for x in find(selector)} == set(AWKWARD)
    assert find("b") == []
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = [x["params"]["request"]["url"] for x in events if x["method"].endswith("WillBeSent")]
    assert [url for url in urls if not url.startswith("data:")] == [report.page.as_uri()]
