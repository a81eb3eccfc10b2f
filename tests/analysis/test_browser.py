"""Opens the report in headless Chromium."""

import base64
import io
import json
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait
from support import AWKWARD

import capsjax
from capsjax.analysis.report.embedding import figure_uri

# The last two leave the browser with no way to reach another machine.
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1100,900"),
    *("--no-first-run", "--disable-sync", "--disable-component-update", "--disable-quic"),
    *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
]


@pytest.fixture(scope="module")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (program and driver):
        stop = pytest.fail if os.environ.get("CAPSJAX_REQUIRE_BROWSER") else pytest.skip
        stop("The report's browser test needs chromium and chromedriver on PATH.")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    for flag in FLAGS + (["--no-sandbox"] if os.geteuid() == 0 else []):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    """Gives the one browser, on a blank page, with empty logs and nothing emulated."""
    chromium.get("about:blank")
    chromium.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    chromium.execute_cdp_cmd("Emulation.setAutoDarkModeOverride", {})
    chromium.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": []})
    for log in ("browser", "performance"):
        chromium.get_log(log)
    return chromium


def shades(browser, selector):
    """Gives the element's pixels on the screen, from 0 for black to 255 for white."""
    element = browser.find_element(By.CSS_SELECTOR, selector)
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    return np.asarray(Image.open(io.BytesIO(element.screenshot_as_png)).convert("L"), int)


def contents(picture):
    return base64.b64decode(picture.get_attribute("src").partition(",")[2])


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


def test_a_phone_can_read_the_figures_and_the_scores(browser, report):
    def hints():
        return [x for x in browser.find_elements(By.CLASS_NAME, "hint") if x.is_displayed()]

    browser.get(report.page.as_uri())
    assert hints() == []
    screen = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": True}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    heights = []
    for picture in browser.find_elements(By.CSS_SELECTOR, ".figure:not(.raster)"):
        drawing = contents(picture).decode()
        scale = picture.size["width"] / float(re.search(r'viewBox="0 0 ([\d.]+)', drawing)[1])
        heights += [scale * float(x) for x in re.findall(r"font[^;>]*?([\d.]+)px", drawing)]
    assert min(heights) > 8.9
    WebDriverWait(browser, 10, 0.05).until(lambda _: hints())

    # The fixture has three classes, and the page shows up to ten.
    browser.execute_script("""
        const bars = document.getElementById("bars");
        while (bars.children.length < 10) bars.append(bars.firstChild.cloneNode(true));
        document.getElementById("stepper").style.setProperty("--classes", 10);
    """)
    overflows = """
        return [...document.querySelectorAll(arguments[0])].map(x => x.scrollWidth - x.clientWidth)
    """
    assert browser.execute_script(overflows, "#bars span:first-child") == [0] * 10
    assert browser.execute_script(overflows, "html, #stepper") == [0, 0]


def test_a_forced_dark_theme_leaves_colours_their_meaning(browser, report):
    browser.get(report.page.as_uri())
    matrix, bar, chosen = "#confusion .figure", "#bars .bar", "#steps :checked + img"
    # Chrome judges each picture, and happens to spare the fixture's matrix of three classes.
    ten = capsjax.analysis.plot_confusion_matrix(200 * np.eye(10, dtype=int), list("0123456789"))
    script = (
        "return Object.assign(document.querySelector(arguments[0]), {src: arguments[1]}).decode()"
    )
    browser.execute_script(script, matrix, figure_uri(ten))
    light = {part: shades(browser, part) for part in (matrix, bar, chosen)}
    for automatic, scheme, forced, parts in [
        (True, "dark", "none", [matrix, bar]),
        (True, "light", "none", [matrix]),  # here Chrome overrules the page's color-scheme
        (False, "dark", "active", [matrix, bar, chosen]),
    ]:
        media = {"prefers-color-scheme": scheme, "forced-colors": forced}
        features = [{"name": name, "value": value} for name, value in media.items()]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        browser.execute_cdp_cmd("Emulation.setAutoDarkModeOverride", {"enabled": automatic})
        for part in parts:
            assert abs(shades(browser, part) - light[part]).mean() < 6, (part, automatic, media)


def test_each_figure_downloads_and_is_stored_once(browser, report, tmp_path):
    browser.get(report.page.as_uri())
    pictures = browser.find_elements(By.CLASS_NAME, "figure")
    links = browser.find_elements(By.CSS_SELECTOR, "a[download]")
    sources = [x.get_attribute("src") for x in pictures]
    assert [x.get_attribute("href") for x in links] == sources
    text = report.page.read_text("utf-8")
    assert {text.count(source) for source in sources} == {1}
    names = [x.get_attribute("download") for x in links]
    assert len(set(names)) == len(names)

    allowed = {"behavior": "allow", "downloadPath": str(tmp_path)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", allowed)
    for file in (tmp_path / "confusion.svg", tmp_path / "perturbations.webp"):
        index = names.index(file.name)
        links[index].click()
        WebDriverWait(browser, 10, 0.05).until(lambda _, x=file: x.exists() and x.stat().st_size)
        assert file.read_bytes() == contents(pictures[index])
