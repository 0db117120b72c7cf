"""Gather what the report shows, and fill in `page.html`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from shardwright.cache.findings import StepFindings, read_findings
from shardwright.cache.manifest import Manifest, StepReport
from shardwright.cache.store import Store
from shardwright.coordinator.notes import stored_notes
from shardwright.display.dropped import REBUILD_ADVICE, Drops, drops_of, place_of, step_numbers
from shardwright.display.funnel import funnel, units_of
from shardwright.display.numbers import percent, short_number
from shardwright.display.report import kept_rows
from shardwright.display.report.changes import changes_since_last
from shardwright.display.report.charts import Chart, chart_of
from shardwright.display.report.decoding import TokenDecoder
from shardwright.display.samples import sample_table
from shardwright.display.summary import cell_text, row_flow, step_table
from shardwright.job.units import counted, format_size
from shardwright.steps.tokens.output import IDS

# Controls, and the marks that would turn the text around them backwards.
_UNSHOWABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass
class _Section:
    """A step that has more to show than its counts."""

    # Its place in the funnel.
    level: int
    number: int
    step: StepReport
    found: StepFindings
    drops: list[Drops]
    charts: list[Chart]


def render_report(store: Store, manifest: Manifest, tick: Callable[[], None]) -> str:
    report, findings = manifest.report, read_findings(store, manifest)
    changes = changes_since_last(store, manifest)
    tick()
    sample, levels = sample_table(store, manifest), funnel(report, findings)
    tick()
    decoder = TokenDecoder(store, findings)
    for row in (row for found in findings for rows in found.samples.values() for row in rows):
        row.row = decoder.text_of(row.row.get(IDS)) | row.row
    return _template().render(
        manifest=manifest,
        report=report,
        size=sum(part.bytes for part in manifest.parts),
        levels=levels,
        remarks=[remark for _, _, remark in row_flow(manifest)],
        units=units_of(levels),
        sources=[source.name for source in report.sources],
        sections=_sections(manifest, findings),
        changes=changes,
        notes=stored_notes(report) + [REBUILD_ADVICE] * any(not found.is_complete for found in findings),
        sampled=sample.num_rows,
        lengths=list(map(chart_of, kept_rows.length_histograms(sample))),
        examples=kept_rows.examples(sample, decoder),
    )


def _sections(manifest: Manifest, findings: Sequence[StepFindings]) -> list[_Section]:
    drops, sections = drops_of(manifest.report, findings), []
    numbers = step_numbers(manifest.report)
    for index, (step, found) in enumerate(zip(manifest.report.steps, findings, strict=True)):
        own = [group for group in drops if group.index == index]
        charts = sorted(map(chart_of, found.histograms), key=lambda chart: -chart.rows_past / chart.rows)
        if own or charts or found.values or step_table(step):
            sections.append(_Section(index + 1, numbers[index], step, found, own, charts))
    return sections


def _template() -> jinja2.Template:
    folder = files(__package__)
    environment = jinja2.Environment(
        autoescape=True,
        finalize=_showable,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"comma": "{:,}".format, "size": format_size, "short": short_number, "cell": _cell}
    environment.globals |= {"percent": percent, "counted": counted, "place_of": place_of}
    environment.globals |= {"step_table": step_table, "cell_text": cell_text}
    environment.globals["style"] = (folder / "style.css").read_text("utf-8")
    return environment.from_string((folder / "page.html").read_text("utf-8"))


def _showable(value: object) -> object:
    if type(value) is not str:
        return value
    return _UNSHOWABLE.sub(lambda found: repr(found[0])[1:-1], value)


def _cell(value: object) -> str:
    return value if isinstance(value, str) and value.strip() else json.dumps(value, ensure_ascii=False)
