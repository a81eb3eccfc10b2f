import base64
import html
import re
import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import special
from support import ROOT, assert_refused, digits, normal, reasons, succeeded, summary

import capsjax
from capsjax.analysis.report import capsules, comparison, page, predictions, sliders
from capsjax.analysis.report import subject as subjects
from capsjax.analysis.report.subject import Subject
from capsjax.analysis.routing_effect import Activity, Changes, mcnemar_p_value
from capsjax.runs.scoring import Resizing


def prose(text):
    """Gives the words that a reader sees."""
    text = re.sub(r"<(script|style).*?</\1>|<[^>]*>", "", text, flags=re.S)
    return " ".join(html.unescape(text).split())


def page_with(subject, **found):
    """Gives the words of a page that has only these findings."""
    return prose(page.render(subject, found))


@pytest.fixture(scope="module")
def run(tiny_run):
    return capsjax.load(tiny_run)


@pytest.fixture(scope="module")
def subject(run):
    return Subject(run, None, None, [], 4)


def test_the_page_has_every_section_and_lays_the_other_run_over(report):
    text = report.page.read_text("utf-8")
    assert reasons(text) == {}
    sections = re.findall(r"<section.*?</section>", text, re.S)
    assert sections and all('<p class="how">' in section for section in sections)
    assert f"{summary(report.run)['test_accuracy']:.2%}" in text
    assert re.search(r"loses [-\d.]+% of its score in capsules, and [-\d.]+% in plain", text)
    drawings = map(base64.b64decode, re.findall(r'svg\+xml;base64,([^"]+)', text))
    # The curves, three transformations, the tiles and the attacks.
    assert sum(b">plain</text>" in x for x in drawings) == 6 * len(("wide", "narrow"))


@pytest.mark.parametrize(
    "term",
    [
        *("score", "capsule", "pose", "activation", "squash", "decoder", "reconstruction"),
        *("dimension", "child", "vote", "coupling", "routing", "entropy", "iteration"),
    ],
)
def test_a_term_is_defined_where_it_first_appears(report, term):
    """A section's opening sentence may use a term that the next paragraph defines."""
    text = report.page.read_text("utf-8")
    paragraphs = re.findall(r'<p(?: class="(?:how|note)")?>.*?</p>', text, re.S)
    first = next(x for x in paragraphs if re.search(rf"\b{term}", x, re.I))
    assert re.search(f"<dfn>{term}", first, re.I)


def test_the_page_says_that_a_length_is_a_score_only_where_it_is(report, tiny_data):
    text = prose(report.page.read_text("utf-8"))
    assert "In this model the activation is the vector's length" in text
    assert "The first iteration has equal couplings" in text
    other = Subject(capsjax.load(ROOT / "tests/fixtures/released/em"), None, tiny_data, [], 4)
    assert "this model computes the score separately" in page_with(other)


@pytest.mark.parametrize(
    ("bits", "verdict"), [(3.29, "hardly choose"), (2.5, "lean toward"), (0.4, "choose firmly")]
)
def test_the_sentence_on_entropy_goes_by_the_size_of_its_fall(subject, bits, verdict):
    found = {"entropy": Figure, "bits": bits, "most": np.log2(10)}
    dead = {"activity": Figure, "result": Activity(*np.zeros((3, 4), bool), 0.05)}
    assert f"The children {verdict}" in page_with(subject, entropy=found, activity=dead)


def test_a_score_is_rounded_once(subject, monkeypatch):
    steps = capsjax.analysis.routing_steps(subject.run, subject.test.images[0])
    steps = steps._replace(scores=np.full_like(steps.scores, 0.1248))
    monkeypatch.setattr(capsjax.analysis, "routing_steps", lambda *_: steps)
    assert "ends with the highest score, 0.12." in page_with(subject, steps=capsules.steps(subject))


def test_named_images_come_first_among_the_usual_eight(run, subject):
    usual = subject.chosen
    assert Subject(run, None, None, [50], 4).chosen == [50, *usual[:7]]
    twice = Subject(run, None, None, [usual[1], 50, 50], 4)
    assert twice.chosen == [usual[1], 50, usual[0], *usual[2:7]]
    assert Subject(run, None, None, range(20, 30), 4).chosen == list(range(20, 30))


@pytest.mark.parametrize(
    ("mended", "broken", "answer", "chance"),
    [
        (6, 0, "Yes.", "p = 0.031"),  # 2 / 2**6
        (5, 0, "Not measurably.", "p = 0.062"),
        (1, 9, "No, it does harm.", "p = 0.021"),  # 2 * 11 / 2**10
        (40, 2, "Yes.", "p < 0.001"),
        (0, 0, "Not measurably.", "p = 1.000"),
    ],
)
def test_the_verdict_on_routing_is_a_paired_test(
    subject, monkeypatch, mended, broken, answer, chance
):
    shares = np.array([mended + broken + 1, mended, broken, 50 + mended, 50 + broken]) / 101
    monkeypatch.setattr(capsjax.analysis, "routing_changes", lambda *_: Changes(*shares))
    text = page_with(subject, changes=capsules.changes(subject))
    assert f"Does routing help? {answer} On all 101 images" in text
    assert f"corrects {mended} and spoils {broken}, and the rest are wrong either way." in text
    assert chance in text


def test_routing_is_judged_on_every_image_unless_that_is_much_work(run, subject, monkeypatch):
    right = run.predict(subject.test.images) == subject.test.labels
    monkeypatch.setattr(subjects, "QUICK_WORK", 101 * run.anatomy.work)
    whole = capsules.changes(subject)
    assert (whole["images"], whole["right"]) == (101, right.sum())
    monkeypatch.setattr(subjects, "QUICK_WORK", 100 * run.anatomy.work)
    assert "On 4 of the 101 images" in page_with(subject, changes=capsules.changes(subject))


@pytest.mark.parametrize(
    ("times", "listed", "ending"),
    [
        ([5, 4, 3, 2], 3, "0 is taken for 3 (3 times)."),
        ([5, 3, 3, 3, 3, 1], 5, "1 is taken for 0 (3 times)."),
        ([5, 4] + [2] * 15, 2, "(4 times). Next come 15 pairs of classes, with 2 each."),
        ([1] * 20, 0, "No confusion stands out: 20 pairs of classes tie, with 1 each."),
        ([2], 1, "0 is taken for 1 (2 times)."),
    ],
)
def test_tied_confusions_are_kept_or_counted(subject, times, listed, ending):
    counts = 50 * np.eye(5, dtype=int)
    counts.flat[np.flatnonzero(counts == 0)[: len(times)]] = times
    found = predictions.worst_confusions(counts, list("01234"))
    text = page_with(subject, confusion={"confusion": Figure, **found})
    assert text.count("is taken for") == listed and f"{ending} Each row" in text


@pytest.mark.parametrize(
    ("wins", "losses", "verdict"),
    [
        (0, 0, "Neither is"),
        (5, 0, "Neither is"),
        (7, 1, "Neither is"),
        (6, 0, "tiny does"),
        (2, 20, "x does"),
    ],
)
def test_a_run_is_better_only_if_mcnemars_test_says_so(
    run, copied_run, monkeypatch, wins, losses, verdict
):
    subject = Subject(run, capsjax.load(copied_run.rename(copied_run.with_name("x"))), None, [], 4)
    labels, rows = subject.test.labels, np.arange(101)
    vars(subject)["scores"] = np.eye(3)[(labels + (rows < losses)) % 3]
    monkeypatch.setattr(
        Resizing, "scores_of", lambda *_: np.eye(3)[(labels + (rows > 100 - wins)) % 3]
    )
    found = comparison.comparison(subject)
    assert found["p_value"] == pytest.approx(mcnemar_p_value(wins, losses), abs=1e-3)
    assert f"The two runs {verdict}" in page_with(subject, comparison=found)


@pytest.mark.parametrize(("noise", "is_named"), [((1, 1, 1), False), ((0.3, 0.3, 9), True)])
def test_a_class_is_called_the_hardest_only_if_it_stands_out(run, noise, is_named):
    subject = Subject(run, None, None, [], 4)
    vars(subject)["scores"] = special.expit(
        np.eye(3)[subject.test.labels] + noise * normal(0, 101, 3)
    )
    text = page_with(subject, thresholds=predictions.thresholds(subject))
    assert ("The class 2 is the hardest" in text) == is_named == ("No one class" not in text)


def test_training_is_told_in_the_plots_units_with_its_best_point_marked(subject):
    found = predictions.curves(subject)
    assert re.search(
        r"On the 30 validation images, the accuracy is \S+ after 960 examples",
        page_with(subject, curves=found),
    )
    curves = found["own"]._replace(validation_values=-abs(found["own"].steps - 20))
    ring = capsjax.analysis.plot_training_curves(curves).axes[1].lines[-1]
    assert ring.get_xydata().tolist() == [[320, 0]]


def test_a_split_reaches_the_run_and_the_page_names_it(cli, run, report, monkeypatch, tmp_path):
    asked, scorable = [], run.labelled()

    def labelled(self, data=None, split=None, other=None):
        asked.append(split)
        return scorable._replace(description=f"the {split} split of digits")

    monkeypatch.setattr(type(run), "labelled", labelled)
    monkeypatch.setattr(page, "measure", lambda _: {})
    succeeded(cli("report", run.path, "--split=validation", f"--output={tmp_path}/x.html"))
    capsjax.analysis.load_test_images(run, split="train")
    capsjax.analysis.load_test_images(run)
    assert asked == ["validation", "train", None]
    assert "101 images: the validation split of digits" in (tmp_path / "x.html").read_text("utf-8")
    assert not re.search("test image", report.page.read_text("utf-8"), re.I)


def test_a_cnn_says_what_it_lacks_and_saves_its_figures(cli, report, tmp_path):
    flags = (
        "--examples=4",
        f"--output={tmp_path}/cnn.html",
        f"--figures={tmp_path}/figures",
        "--force",
    )
    (tmp_path / "cnn.html").write_text("an earlier page")
    result = cli("report", report.other, *flags)
    assert "Saved" in succeeded(result) and result.err.count("font lacks some letters") == 1
    missing = reasons((tmp_path / "cnn.html").read_text("utf-8"))
    missing.pop("mistakes", None)
    assert "at least 32 images" in missing.pop("attacks")
    assert {"reconstructions", "perturbations", "couplings", "steps", "activity"} < set(missing)
    assert not re.search(
        f'<section id="({"|".join(missing)})"', (tmp_path / "cnn.html").read_text("utf-8")
    )
    assert all("has no capsules" in why for why in missing.values())
    assert {"curves.png", "rotate.png"} < {file.name for file in (tmp_path / "figures").iterdir()}


@pytest.mark.parametrize(
    ("rule", "lacks"),
    [
        ("uniform", {"couplings", "changes", "iterations"}),
        ("em", set()),
        ("attention", {"iterations"}),
        ("inverted_attention", set()),
        ("self", {"iterations"}),
    ],
)
@pytest.mark.slow
def test_each_rule_learns_with_nothing_else_changed_and_can_be_seen(rule, lacks, train, tmp_path):
    succeeded(train(f"model.routing={rule}"))
    assert summary(tmp_path / "run")["test_accuracy"] > 0.85
    run, missing = capsjax.load(tmp_path / "run"), set()
    subject = Subject(run, None, None, [0], 4)
    vars(subject)["untrained"] = run  # which spares a compilation
    for part in (capsules.couplings, capsules.steps, capsules.changes, capsules.entropy):
        try:
            part(subject)
        except capsjax.analysis.NotApplicable:
            missing.add(part.__name__)
    try:
        capsjax.analysis.accuracy_by_iterations(run, *subject.sample, [3])
    except capsjax.analysis.NotApplicable:
        missing.add("iterations")
    assert missing == lacks

    steps = capsjax.analysis.routing_steps(run, subject.sample.images[0])
    assert steps.scores[-1] == pytest.approx(run.scores(subject.sample.images[:1])[0], abs=1e-4)
    assert len(steps.scores) == (1 if "iterations" in lacks else 3)
    assert abs(steps.by_capsule).max() > 0


@pytest.mark.slow
def test_a_hundred_classes_in_colour_with_no_decoder(train, tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (500, 12, 16, 3), np.uint8)
    labels = np.array([f"猫 ${index % 100}_$" for index in range(500)])
    np.savez(tmp_path / "x.npz", images=images, labels=labels)
    flags = "num_steps=1", "loss.reconstruction_weight=0", "data.image_size=12x16"
    succeeded(train(*flags, "model.num_iterations=2", data=tmp_path / "x.npz"))
    subject = Subject(capsjax.load(tmp_path / "run"), None, None, [], 4)
    text = page.render(subject, page.measure(subject))
    assert set(reasons(text)) == {"reconstructions", "perturbations", "sliders", "attacks"}
    assert "no decoder" in reasons(text)["perturbations"]
    assert len(text.encode()) < 5e6  # which leaves room for a decoder


def test_a_large_decoder_is_thinned_to_fit(tiny_run, monkeypatch):
    run, images = capsjax.load(tiny_run), digits((1,), 2)[0]
    monkeypatch.setattr(sliders, "MOST_WEIGHTS", 500)
    packed = sliders.sliders_for(run, images)
    assert packed["shape"] == (7, 7, 1)
    assert sum(len(base64.b64decode(layer["kernel"])) for layer in packed["layers"]) <= 500
    monkeypatch.setattr(sliders, "MOST_WEIGHTS", 40)
    with pytest.raises(capsjax.analysis.NotApplicable, match="too large"):
        sliders.sliders_for(run, images)


def test_data_that_has_moved_is_asked_for(cli, copied_run, tiny_data, tmp_path):
    for file in (copied_run / x for x in ("config.json", "plan.json", "examples.csv")):
        file.write_text(file.read_text().replace("digits.npz", "gone.npz"))
    assert_refused(cli("report", copied_run), "no longer at", "--data")
    moved = shutil.copy(tiny_data, tmp_path)
    assert_refused(cli("report", copied_run, "--data", moved, "--image=101"), "from 0 to 100")


def test_mistakes_get_a_short_error(cli, copied_run, report, tmp_path):
    assert_refused(cli("report", tmp_path), "not a run")
    assert_refused(cli("report", copied_run, "--compare", report.other), "other classes")
    assert_refused(cli("report", copied_run, "--explain=7"), "0, 1, 2")
    assert_refused(cli("report", copied_run, "--examples=0"), "1 or more")
    assert_refused(cli("report", copied_run, "--output", copied_run / "run.json"), ".html")
    assert not list(copied_run.glob("report*"))


@pytest.mark.parametrize(("name", "flag"), [("index.html", "--output"), ("roc.png", "--figures")])
def test_a_users_file_is_not_replaced_without_force(cli, copied_run, tmp_path, name, flag):
    (file := tmp_path / name).write_text("mine")
    assert_refused(
        cli("report", copied_run, flag, file if flag == "--output" else tmp_path), name, "--force"
    )
    assert file.read_text() == "mine"
