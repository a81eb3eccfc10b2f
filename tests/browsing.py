"""Fixtures that open a report in headless Chromium."""

import base64
import os
import re
import shutil

import pytest

# The last two leave the browser with no way to reach another machine.
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-dev-shm-usage", "--window-size=1100,900"),
    *("--no-first-run", "--disable-sync", "--disable-component-update", "--disable-quic"),
    *("--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"),
]


@pytest.fixture(scope="session")
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    driver = shutil.which("chromedriver")
    if not (program and driver):
        stop = pytest.fail if os.environ.get("CAPSJAX_REQUIRE_BROWSER") else pytest.skip
        stop("The report's browser test needs chromium and chromedriver on PATH.")
    from selenium import webdriver  # which `make test-oldest` and `make accelerator` do without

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
    chromium.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "", "features": []})
    for log in ("browser", "performance"):
        chromium.get_log(log)
    return chromium


# Gives whatever scrolls sideways, each number that breaks across lines, how many hints at
# scrolling are wrong, and the plots on show.
LOOK = """
    const all = (selector) => [...document.querySelectorAll(selector)].filter(x => x.clientWidth);
    const lines = (x) => {
        const range = document.createRange();
        range.selectNodeContents(x);
        return new Set([...range.getClientRects()].map(box => box.top)).size;
    };
    document.querySelectorAll("details").forEach(x => x.open = true);
    await new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)));
    await Promise.all(all(".figure").map(x => x.decode()));
    return {
        wide: all(arguments[0]).filter(x => x.scrollWidth > x.clientWidth).map(x => x.outerHTML.slice(0, 99)),
        broken: all("td").filter(x => /^[-\\d.,%]+$/.test(x.textContent) && lines(x) > 1).map(x => x.textContent),
        unhinted: all(".scroller").filter(x => (x.scrollWidth > x.clientWidth) === x.parentElement.querySelector(".hint").hidden).length,
        plots: all(".figure").map(x => [x.currentSrc, x.clientWidth, x.clientHeight]),
    };
"""  # noqa: E501
A4_WIDTH, A4_HEIGHT = 718, 1047  # CSS pixels inside margins of a centimetre


def emulate(browser, width, media="", height=A4_HEIGHT):
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": media})


def smallest_text(source, width):
    """Gives the height on the screen of the smallest text in an SVG plot, in pixels."""
    drawing = base64.b64decode(source.partition(",")[2]).decode()
    scale = width / float(re.search(r'viewBox="0 0 ([\d.]+)', drawing)[1])
    return scale * min(map(float, re.findall(r"font[^;>]*?([\d.]+)px", drawing)))


@pytest.fixture
def assert_readable(request):
    """Checks a report on phones, a tablet, a desktop and paper. Without Chromium, it skips."""

    def check(file):
        text = file.read_text("utf-8")
        openings = re.findall(r'</h2>\s*<p class="finding"', text)
        assert len(openings) == text.count("<section")
        browser = request.getfixturevalue("browser")
        browser.get(file.as_uri())
        for width in (320, 412, 768, 1100):
            emulate(browser, width)
            seen = browser.execute_script(LOOK, "html, .plot .scroller, #stepper")
            assert seen["plots"] and (seen["wide"], seen["broken"]) == ([], []), width
            assert not seen["unhinted"], width
            sizes = [smallest_text(*x[:2]) for x in seen["plots"] if "image/svg" in x[0][:20]]
            assert min(sizes) > 8.9, width
        emulate(browser, A4_WIDTH, "print")
        seen = browser.execute_script(LOOK, "html, .scroller, #stepper")
        assert (seen["wide"], seen["broken"]) == ([], [])
        assert max(height for _, _, height in seen["plots"]) < A4_HEIGHT
        assert browser.get_log("browser") == []

    return check
