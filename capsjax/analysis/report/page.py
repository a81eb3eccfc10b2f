"""Measures each finding, and fills the template."""

import re
import warnings
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure
from tqdm import tqdm

from capsjax.analysis.drawing import as_rgb, styled
from capsjax.analysis.report.embedding import figure_uri, figure_widths, picture_uri
from capsjax.analysis.report.findings import FIGURES, findings_for
from capsjax.analysis.report.subject import Subject
from capsjax.errors import NotApplicable, warn
from capsjax.files import replacing
from capsjax.tasks.formatting import convention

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
        convention=convention,
        figure=figure_uri,
        widths=figure_widths,
        picture=lambda image: picture_uri(as_rgb(image)),
        percent="{:.1%}".format,
        count="{:,}".format,
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", _NO_GLYPH)  # the browser draws the text
        return environment.get_template("page.html").render(s=subject, findings=findings)


@styled
def save_figures(findings: dict[str, dict[str, Any]], folder: Path) -> int:
    """Writes each figure as a PNG file, and counts them."""
    figures = {
        key: x
        for own in findings.values()
        for key, x in own.items()
        if key in FIGURES and isinstance(x, Figure)
    }
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", _NO_GLYPH)
        for key, figure in figures.items():
            with replacing(folder / f"{key}.png") as file:
                figure.savefig(file, format="png", dpi=120)
    if any(re.match(_NO_GLYPH, str(warning.message)) for warning in caught):
        warn("The PNG files' font lacks some letters. Set font.family in your matplotlibrc.")
    return len(figures)
