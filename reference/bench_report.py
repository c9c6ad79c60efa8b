"""Writes the benchmark's results as Markdown tables and SVG charts."""

from html import escape
from itertools import pairwise
from pathlib import Path

from bench_cases import SHAPE_NAMES, SUITES, Case
from bench_results import SHOAL, Outcome, Results, Side

MIB = 1 << 20


def workload(case: Case) -> str:
    rows = f"{case.rows} rows of up to {case.tokens:,}" if case.uneven else f"{case.rows} \u00d7 {case.tokens:,}"
    return f"{SHAPE_NAMES.get(case.shape, case.shape)}, {rows} tokens"


def cells(outcome: Outcome, side: Side) -> dict[str, str]:
    """Returns a side's figures by their headings. Those that do not apply are empty."""
    rate, card = outcome.rate(side), outcome.card
    ours = outcome.sides[SHOAL] if side in outcome.comparable() else None
    whose = " (host)" if card and not side.rounds[0].peak_is_devices else ""
    return {
        "Trainer": side.label,
        "Tokens/s": f"{rate:,.0f}",
        "Share of peak": f"{rate * outcome.token_flops / card.peak_flops:.1%}" if card else "",
        "Peak MiB a rank": f"{side.peak_bytes / MIB:,.0f}{whose}",
        "First step starts, ends (s)": f"{side.start_seconds:.1f}, {side.first_step_done:.1f}",
        "shoal's speed": f"{outcome.rate(ours) / rate:.2f}x" if ours else "",
        "shoal's memory": f"{ours.peak_bytes / side.peak_bytes:.2f}x" if ours else "",
        "Last loss": f"{side.rounds[0].losses[-1]:.4f}",
    }


def table(outcomes: list[Outcome]) -> list[str]:
    rows = [
        {"Work": "" if number else outcome.case.title} | cells(outcome, side)
        for outcome in outcomes
        for number, side in enumerate(outcome.measured().values())
    ]
    if not rows:
        return []
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [columns, ["---"] * 2 + ["---:"] * (len(columns) - 2), *([row[c] for c in columns] for row in rows)]
    return [f"| {' | '.join(line)} |" for line in lines]


def trends(outcomes: list[Outcome]) -> list[str]:
    """Says how each side changes between neighbouring cases that differ in their threads or the length of rows."""
    lines = []
    for before, after in pairwise(outcomes):
        a, b = before.case, after.case
        for name, side in after.measured().items():
            earlier = before.measured().get(name)
            if not earlier or a.shape != b.shape:
                continue
            if a.threads != b.threads:
                gain = after.rate(side) / before.rate(earlier)
                lines.append(f"- {side.label}: {b.threads} threads give {gain:.2f}x the speed of {a.threads}.")
            elif a.tokens != b.tokens and a.rows == b.rows:
                slope = (side.peak_bytes - earlier.peak_bytes) / MIB / (b.tokens - a.tokens)
                lines.append(f"- {side.label}: {slope:.2f} MiB a token from {a.tokens:,} to {b.tokens:,} tokens.")
    return lines


def notes(outcomes: list[Outcome]) -> list[str]:
    lines, alike = [], [outcome for outcome in outcomes if not outcome.case.samples]
    for bf16, precision in ((False, "fp32"), (True, "bf16")):
        gaps = [o.differences(side) for o in alike if o.case.bf16 == bf16 for side in o.comparable()]
        if gaps:
            loss, norm = map(max, zip(*gaps, strict=True))
            lines.append(f"- In {precision}, losses are within {loss:.1e} of shoal's and gradient norms {norm:.1e}.")
    lines += dict.fromkeys(f"- {outcome.card.describe_peak()}." for outcome in outcomes if outcome.card)
    for outcome in outcomes:
        if fastest := max(outcome.comparable(), key=outcome.rate, default=None):
            ratio = outcome.rate(outcome.sides[SHOAL]) / outcome.rate(fastest)
            lines.append(
                f"- {outcome.case.title}: shoal has {ratio:.2f}x the speed of the fastest peer, {fastest.label}."
            )
        lines += [f"- **{problem.splitlines()[0]}.**" for problem in outcome.problems()]
        if len({side.run for side in outcome.measured().values()}) > 1:
            lines.append(f"- {outcome.case.title}: the sides were measured in different runs.")
    return lines


def section(suite: str, outcomes: list[Outcome], results: Results) -> list[str]:
    work = "; ".join(dict.fromkeys(f"{o.case.steps} steps of {workload(o.case)}" for o in outcomes))
    runs = sorted({side.run for outcome in outcomes for side in outcome.sides.values()})
    setups = [f"- {setup}." for setup in dict.fromkeys(results.runs[run] for run in runs)]
    return [f"## {suite}", "", f"{work}.", "", *table(outcomes), "", *trends(outcomes), *notes(outcomes), *setups, ""]


# The page may be light or dark whatever the system prefers, so the colours are mid-tones that stand out on both.
STYLE = """
text { font: 13px system-ui, -apple-system, "Segoe UI", Helvetica, Arial, sans-serif; fill: #737c87 }
rect { fill: #8c959f; fill-opacity: 0.6 }
.title, .ours { font-weight: 600 }
.ours { fill: #1f7ae0; fill-opacity: 1 }
"""
WIDTH, LABEL_END, BAR_LENGTH, LINE = 880, 180, 190, 20
SPEED_AT, MEMORY_AT = 192, 540


def text(x: float, y: float, words: str, kind: str = "", anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y}" class="{kind}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(x: int, y: int, share: float, words: str, kind: str) -> list[str]:
    length = share * BAR_LENGTH
    shape = f'<rect x="{x}" y="{y - 12}" width="{length:.1f}" height="15" rx="2" class="{kind}"/>'
    return [shape, text(x + length + 6, y, words, kind)]


def ratios(outcome: Outcome, ours: Side) -> tuple[str, str]:
    """Returns shoal's speed against the fastest peer's, and its memory against the leanest peer's."""
    peers = outcome.comparable()
    if not peers:
        return "", ""
    speed = outcome.rate(ours) / max(map(outcome.rate, peers))
    memory = ours.peak_bytes / min(peer.peak_bytes for peer in peers)
    return f" ({speed:.2f}\u00d7 the fastest)", f" ({memory:.2f}\u00d7 the leanest)"


def chart(outcomes: list[Outcome]) -> str:
    """Draws a group of bars for each case: speed on the left and memory on the right, each on one scale."""
    groups = [(o, [o.sides[SHOAL], *o.comparable()]) for o in outcomes if SHOAL in o.measured()]
    fastest = max((outcome.rate(side) for outcome, sides in groups for side in sides), default=1)
    largest = max((side.peak_bytes for _, sides in groups for side in sides), default=1)
    y = LINE
    parts = [
        text(SPEED_AT, y, "Tokens a second (more is better)", "title"),
        text(MEMORY_AT, y, "Peak GiB a rank (less is better)", "title"),
    ]
    for outcome, sides in groups:
        y += LINE + 10
        parts.append(text(8, y, outcome.case.title, "title"))
        for side in sides:
            y += LINE
            kind, (speed, memory) = ("ours", ratios(outcome, side)) if side is sides[0] else ("", ("", ""))
            rate, peak = outcome.rate(side), side.peak_bytes
            parts.append(text(LABEL_END, y, side.label, kind, "end"))
            parts += bar(SPEED_AT, y, rate / fastest, f"{rate:,.0f}{speed}", kind)
            parts += bar(MEMORY_AT, y, peak / largest, f"{peak / (1 << 30):.2f}{memory}", kind)
    size = f'width="{WIDTH}" height="{y + 12}" viewBox="0 0 {WIDTH} {y + 12}"'
    head = [f'<svg xmlns="http://www.w3.org/2000/svg" {size} role="img">', "<title>Training speed and memory</title>"]
    return "\n".join([*head, f"<style>{STYLE}</style>", *parts, "</svg>", ""])


def write(results: Results, folder: Path) -> None:
    """Writes results.md, and a chart for each suite that has results."""
    lines = []
    for suite, cases in SUITES.items():
        outcomes = [results.outcomes[case.name] for case in cases if case.name in results.outcomes]
        if outcomes:
            lines += section(suite, outcomes, results)
            (folder / f"{suite}.svg").write_text(chart(outcomes), encoding="utf-8")
    (folder / "results.md").write_text("\n".join(lines), encoding="utf-8")
