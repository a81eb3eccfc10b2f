"""Measures each finding, and fills the template."""

import re
import warnings
from pathlib import Path
from typing import Any

import jinja2
from tqdm import tqdm

from capsjax.analysis.drawing import as_rgb, styled
from capsjax.analysis.report.embedding import narrow, picture_uri, wide
from capsjax.analysis.report.findings import PLOTS, findings_for
from capsjax.analysis.report.subject import Subject
from capsjax.errors import NotApplicable, warn
from capsjax.files import replacing

_NO_GLYPH = "Glyph .* missing|Matplotlib currently does not support"


def measure(subject: Subject) -> dict[str, dict[str, Any]]:
    """Gives each finding by name. One that cannot apply holds only `why`."""
    findings = {}
    for finding in tqdm(
        findings_for(subject), "Measuring", unit="finding", leave=False, disable=None
    ):
        try:
            findings[finding.__name__] = finding(subject)
        except NotApplicable as reason:
            findings[finding.__name__] = {"why": str(reason)}
    return findings


def render(subject: Subject, findings: dict[str, dict[str, Any]]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        wide=wide,
        narrow=narrow,
        picture=lambda image: picture_uri(as_rgb(image)),
        percent="{:.1%}".format,
        count="{:,}".format,
        score="{:.2f}".format,
        p_value=lambda p: "p < 0.001" if p < 0.001 else f"p = {p:.3f}",
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _NO_GLYPH)  # the browser draws the text
        found = {name: x for name, x in findings.items() if "why" not in x}
        absent = {name: x["why"] for name, x in findings.items() if "why" in x}
        template = environment.get_template("page.html")
        return template.render(s=subject, findings=found, absent=absent)


@styled
def save_plots(findings: dict[str, dict[str, Any]], folder: Path) -> int:
    """Writes each plot as a PNG file, and counts them."""
    plots = {key: x for own in findings.values() for key, x in own.items() if key in PLOTS}
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _NO_GLYPH)
        for key, plot in plots.items():
            with replacing(folder / f"{key}.png") as file:
                plot().savefig(file, format="png", dpi=120)
    if any(re.match(_NO_GLYPH, str(warning.message)) for warning in caught):
        warn("The PNG files' font lacks some letters. Set font.family in your matplotlibrc.")
    return len(plots)
