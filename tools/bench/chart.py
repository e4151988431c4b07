"""Draws the headline rows as an SVG: a small panel of bars for each, since their units differ."""

from collections.abc import Iterator, Sequence
from html import escape

from bench.findings import Row
from bench.site import DEFAULT_KAFKA, DURABLE_KAFKA, WEIRLOG

BARS = {
    WEIRLOG: ("#0b7a75", "weirlog: durable"),
    DEFAULT_KAFKA: ("#e08a1e", "Kafka at its defaults: not durable"),
    DURABLE_KAFKA: ("#8a8f98", "Kafka with flush.messages=1: durable"),
}
COLUMNS = 3
PANEL_WIDTH, PANEL_HEIGHT = 290, 104
BAR_MAX_WIDTH, BAR_STEP = 200, 19
MARGIN, LEGEND_HEIGHT = 16, 48


def svg(rows: Sequence[Row]) -> str:
    shown = sorted((row for row in rows if row.in_chart), key=lambda row: row.lower_is_better)
    width = COLUMNS * PANEL_WIDTH + MARGIN
    height = LEGEND_HEIGHT - len(shown) // -COLUMNS * PANEL_HEIGHT
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        'font-family="sans-serif" font-size="12" fill="#1f2328" role="img">',
        "<title>weirlog beside Apache Kafka</title>",
        f'<rect width="{width}" height="{height}" rx="6" fill="#fff"/>',
    ]
    for number, (colour, label) in enumerate(BARS.values()):
        x = MARGIN + number * PANEL_WIDTH
        lines.append(f'<rect x="{x}" y="16" width="12" height="12" fill="{colour}"/>')
        lines.append(f'<text x="{x + 18}" y="26">{label}</text>')
    for number, row in enumerate(shown):
        down, across = divmod(number, COLUMNS)
        lines += _panel(row, MARGIN + across * PANEL_WIDTH, LEGEND_HEIGHT + down * PANEL_HEIGHT)
    return "\n".join([*lines, "</svg>\n"])


def _panel(row: Row, x: int, y: int) -> Iterator[str]:
    sides = [side for side in BARS if side in row.values]
    # A side that is far behind in latency would flatten the others, so its bar is cut off.
    scale = min(max(map(row.of, sides)), 3 * max(row.of(WEIRLOG), row.of(DEFAULT_KAFKA)))
    better = "less is better" if row.lower_is_better else "more is better"
    yield f'<text x="{x}" y="{y + 10}" font-weight="bold">{escape(row.name)}</text>'
    yield f'<text x="{x}" y="{y + 25}" font-size="10" fill="#656d76">{better}</text>'
    for number, side in enumerate(sides):
        top, length = y + 32 + number * BAR_STEP, BAR_MAX_WIDTH * min(1, row.of(side) / scale)
        label = f"{'… ' if row.of(side) > scale else ''}{row.of(side):{row.style}}"
        yield f'<rect x="{x}" y="{top}" width="{length:.0f}" height="15" fill="{BARS[side][0]}"/>'
        yield f'<text x="{x + length + 5:.0f}" y="{top + 12}">{label}</text>'
