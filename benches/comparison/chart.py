"""Draws the times of the main jobs, and the memory of counting, as an SVG bar chart."""

from html import escape

from .jobs import Job
from .programs import ComparisonError
from .race import Result, Results
from .report import MIB
from .targets import EVEN_BOUNDS, column_peers, columns, gnu, peers, spillmap

INPUTS = ("hi.txt", "bigrams.txt")

# There is no background, and each colour has a contrast of at least 4:1 with both white and
# near-black, so one file serves light and dark pages.
INK, OURS = "#737b85", "#2b7de0"
WIDTH, LINE = 720, 22
TIME_X, MEMORY_X, BAR_WIDTH = 170, 445, 180
CONTENDER_WIDTH, SHORT_BAR_WIDTH = 185, 125


def draw(results: Results) -> str:
    shapes: list[str] = []
    y = 0
    for name in INPUTS:
        jobs = (spillmap(name), *peers(name), gnu(name))
        panel = {job: results[job] for job in jobs if job in results}
        if panel:
            shapes += _panel(name, panel, y)
            y += (len(panel) + 3) * LINE
    works = (columns(*work) for work in EVEN_BOUNDS)
    rows = [(job, *column_peers(job)) for job in works]
    if rows := [jobs for jobs in rows if all(job in results for job in jobs)]:
        shapes += _columns_panel(rows, results, y)
        y += (len(rows) + 3) * LINE
    if not shapes:
        raise ComparisonError(f"the chart needs `columns`, or a count of {' or '.join(INPUTS)}")
    size = f'width="{WIDTH}" height="{y - LINE // 2}" viewBox="0 0 {WIDTH} {y - LINE // 2}"'
    style = f'font-family="system-ui, sans-serif" font-size="13" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>'
    title = "<title>Time and peak memory of spillmap and its peers. Shorter is better.</title>"
    return "\n".join([opening, title, *shapes, "</svg>\n"])


def _panel(name: str, panel: dict[Job, Result], y: int) -> list[str]:
    first = next(iter(panel.values()))
    lines = f"{first.input_rows / 1e6:.1f}M lines, {first.runs[0].answer.lines / 1e6:.1f}M distinct"
    shapes = [
        f'<g font-weight="bold">{_text(0, y + LINE, f"Counting {name}: {lines}, one thread")}</g>',
        _text(TIME_X, y + 2 * LINE, "Time"),
        _text(MEMORY_X, y + 2 * LINE, "Peak memory"),
    ]
    slowest = max(result.seconds for result in panel.values())
    largest = max(result.resident_bytes for result in panel.values())
    ranked = sorted(panel.items(), key=lambda item: item[1].seconds)
    for place, (job, result) in enumerate(ranked, start=3):
        baseline = y + place * LINE
        resident = result.resident_bytes
        shapes += [
            _group(job),
            _text(0, baseline, str(job)),
            _bar(TIME_X, baseline, BAR_WIDTH * result.seconds / slowest, f"{result.seconds:.2f} s"),
            _bar(MEMORY_X, baseline, BAR_WIDTH * resident / largest, f"{resident / MIB:,.0f} MiB"),
            "</g>",
        ]
    return shapes


def _columns_panel(rows: list[tuple[Job, ...]], results: Results, y: int) -> list[str]:
    """A row for each work, and a column for each contender."""
    probe_rows = min(results[jobs[0]].input_rows for jobs in rows)
    title = f"Columns of integers: {_rounded(probe_rows)} rows, one thread"
    xs = [TIME_X + place * CONTENDER_WIDTH for place in range(len(rows[0]))]
    shapes = [f'<g font-weight="bold">{_text(0, y + LINE, title)}</g>']
    shapes += [_text(x, y + 2 * LINE, str(job)) for x, job in zip(xs, rows[0], strict=True)]
    for place, jobs in enumerate(rows, start=3):
        baseline = y + place * LINE
        shapes.append(_text(0, baseline, _label(jobs[0], results[jobs[0]], probe_rows)))
        slowest = max(results[job].seconds for job in jobs)
        for x, job in zip(xs, jobs, strict=True):
            seconds = results[job].seconds
            bar = _bar(x, baseline, SHORT_BAR_WIDTH * seconds / slowest, f"{seconds:.2f} s")
            shapes.append(f"{_group(job)}{bar}</g>")
    return shapes


def _label(job: Job, result: Result, probe_rows: int) -> str:
    match job.operator:
        case "group":
            return f"Sum, {_rounded(result.runs[0].answer.lines)} groups"
        case "join":
            return f"Join, {_rounded(result.input_rows - probe_rows)} build rows"
        case _:
            return "Sort"


def _rounded(number: int) -> str:
    for unit, size in (("M", 1e6), ("k", 1e3)):
        if number >= 0.995 * size:
            return f"{round(number / size, 1):g}{unit}"
    return str(number)


def _group(job: Job) -> str:
    return f'<g fill="{OURS}" font-weight="bold">' if job.contender == "spillmap" else "<g>"


def _bar(x: int, baseline: int, length: float, label: str) -> str:
    width = max(round(length), 1)
    rectangle = f'<rect x="{x}" y="{baseline - 12}" width="{width}" height="14"/>'
    return rectangle + _text(x + width + 6, baseline, label)


def _text(x: int, baseline: int, text: str) -> str:
    return f'<text x="{x}" y="{baseline}">{escape(text)}</text>'
