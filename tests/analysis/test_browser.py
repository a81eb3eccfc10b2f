"""Opens the report in headless Chromium."""

import base64
import io
import json
import re

import numpy as np
import pytest
from browsing import emulate
from PIL import Image
from selenium.webdriver import ActionChains
from selenium.webdriver.common.by import By
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait
from support import AWKWARD, summary

import capsjax
from capsjax.analysis.report.embedding import wide


def shades(browser, selector):
    """Gives the element's pixels on the screen, from 0 for black to 255 for white."""
    element = browser.find_element(By.CSS_SELECTOR, selector)
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", element)
    return np.asarray(Image.open(io.BytesIO(element.screenshot_as_png)).convert("L"), int)


def contents(element, attribute="src"):
    return base64.b64decode(element.get_attribute(attribute).partition(",")[2])


def test_the_page_responds_offline_and_shows_names_as_text(browser, report):
    def find(selector):
        return browser.find_elements(By.CSS_SELECTOR, selector)

    def redrawn():
        script = "return [...arguments[0].getContext('2d').getImageData(0, 0, 14, 14).data]"
        return np.array(browser.execute_script(script, *find("#after"))).reshape(14, 14, 4)[..., :1]

    browser.get(report.page.as_uri())
    assert browser.execute_script("return [...document.images].every(x => x.naturalWidth)")

    run = capsjax.load(report.run)
    subject = find("#perturbations .chooser img")[1]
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
        assert [x.text for x in find("#bars span:first-child")] == [f"{x:.2f}" for x in scores]
        pictures.add(find("#support")[0].screenshot_as_png)
        find("#next")[0].click()
    assert len(pictures) == 3

    for selector in ("#bars span:last-child", "#perturbations .chooser label:not(:has(em)) span"):
        assert {x.get_attribute("textContent") for x in find(selector)} == set(AWKWARD)
    assert find("b") == []
    assert browser.get_log("browser") == []
    events = [json.loads(entry["message"])["message"] for entry in browser.get_log("performance")]
    urls = [x["params"]["request"]["url"] for x in events if x["method"].endswith("WillBeSent")]
    assert [url for url in urls if not url.startswith("data:")] == [report.page.as_uri()]


def test_a_comparison_with_long_class_names_is_readable_everywhere(report, assert_readable):
    assert_readable(report.page)


def test_a_mistake_can_be_chosen_and_the_grid_and_the_sentences_follow(browser, report):
    def on_show(selector):
        (one,) = (x for x in browser.find_elements(By.CSS_SELECTOR, selector) if x.is_displayed())
        return one

    run = capsjax.load(report.run)
    images, labels = capsjax.analysis.load_test_images(run)
    row = capsjax.analysis.confident_mistakes(run, images, labels).rows[0]
    browser.get(report.page.as_uri())
    first = contents(on_show("#perturbations .figure"))
    for section in ("#perturbations", "#steps"):
        browser.find_element(By.CSS_SELECTOR, f"{section} [alt='image {row}']").click()
        assert on_show(f"{section} .finding").text.startswith(f"For image {row},")
    label = browser.find_element(By.XPATH, f"//*[@id='steps']//label[img[@alt='image {row}']]")
    true, said = (x.get_attribute("textContent") for x in label.find_elements(By.TAG_NAME, "span"))
    assert true[:-1] != said == run.class_names[run.predict(images[[row]])[0]]
    assert f"{true}taken for {said}" in label.get_attribute("textContent")
    assert "The model is wrong" in on_show("#steps .finding").text
    assert contents(on_show("#perturbations .figure")) != first
    assert on_show("#perturbations a").get_attribute("download") == f"perturbations_{row}.webp"


def test_the_keyboard_keeps_its_place_at_either_end_and_the_picture_downloads(browser, report):
    browser.get(report.page.as_uri())
    link, pictures = browser.find_element(By.ID, "save-routing"), set()
    for name, end in (("next", 3), ("previous", 1)):
        browser.execute_script("document.getElementById(arguments[0]).focus()", name)
        ActionChains(browser).send_keys(Keys.ENTER * 4).perform()
        assert browser.switch_to.active_element.get_attribute("id") == name
        assert browser.find_element(By.ID, "iteration").text == f"Iteration {end} of 3"
        ending = f"iteration_{end}.png"
        WebDriverWait(browser, 10, 0.05).until(
            lambda _, x=ending: link.get_attribute("download").endswith(x)
        )
        pictures.add(Image.open(io.BytesIO(contents(link, "href"))).tobytes())
    assert len(pictures) == 2


def test_a_comparison_opens_with_both_runs_their_difference_and_a_verdict(browser, report):
    browser.get(report.page.as_uri())
    first = browser.find_element(By.TAG_NAME, "section")
    ours, theirs = (summary(x) for x in (report.run, report.other))
    rows = {
        row.find_element(By.TAG_NAME, "th").text: [
            x.text for x in row.find_elements(By.TAG_NAME, "td")
        ]
        for row in first.find_elements(By.TAG_NAME, "tr")
    }
    accuracies = ours["test_accuracy"], theirs["test_accuracy"]
    lead = f"{100 * np.subtract(*accuracies):+.2f}".replace("-", "−")
    assert rows["Accuracy"][:3] == [*(f"{x:.2%}" for x in accuracies), lead]
    assert rows["Brier score"][:2] == [f"{x['test_brier']:.4f}" for x in (ours, theirs)]
    assert re.match("Neither is measurably|(capsules|plain) does", first.text.splitlines()[1])


@pytest.mark.parametrize(("width", "height"), [(568, 320), (915, 412)])
def test_held_sideways_a_phone_shows_the_picture_with_all_its_sliders(
    browser, report, width, height
):
    browser.get(report.page.as_uri())
    emulate(browser, width, height=height)
    top, bottom = browser.execute_script("""
        const numbers = document.getElementById("numbers");
        while (numbers.children.length < 16) numbers.append(numbers.firstChild.cloneNode(true));
        const both = [numbers, document.getElementById("after")];
        const boxes = both.map(x => x.getBoundingClientRect());
        return [Math.min(...boxes.map(x => x.top)), Math.max(...boxes.map(x => x.bottom))];
    """)
    assert bottom - top < height


def test_ten_scores_fit_across_a_phone(browser, report):
    browser.get(report.page.as_uri())
    emulate(browser, 320)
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
    ten = 200 * np.eye(10, dtype=int), list("0123456789")
    script = (
        "return Object.assign(document.querySelector(arguments[0]), {src: arguments[1]}).decode()"
    )
    browser.execute_script(
        script, matrix, wide(lambda: capsjax.analysis.plot_confusion_matrix(*ten)).uri
    )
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
    pictures = browser.find_elements(By.CSS_SELECTOR, ".figure:not(.narrow)")
    links = browser.find_elements(By.CSS_SELECTOR, ".plot a[download]")
    sources = [x.get_attribute("src") for x in pictures]
    assert [x.get_attribute("href") for x in links] == sources
    text = report.page.read_text("utf-8")
    assert {text.count(f'src="{source}"') for source in sources} == {1}
    names = [x.get_attribute("download") for x in links]
    assert len(set(names)) == len(names)

    allowed = {"behavior": "allow", "downloadPath": str(tmp_path)}
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", allowed)
    for file in (tmp_path / "confusion.svg", tmp_path / "saliency.webp"):
        index = names.index(file.name)
        links[index].click()
        WebDriverWait(browser, 10, 0.05).until(lambda _, x=file: x.exists() and x.stat().st_size)
        assert file.read_bytes() == contents(pictures[index])
