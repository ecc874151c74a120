"""How the page spells numbers and names."""

import html
import json
import math
import re

from flatprof.errors import printable, shorten

LONGEST_NAME = 400
UNITS = {"time_us": "time (µs)", "tflops": "TFLOP/s", "gbps": "GB/s"}


def duration(time_us: float) -> str:
    if not math.isfinite(time_us):
        return ""
    for unit, unit_us in (("s", 1e6), ("ms", 1e3)):
        if abs(time_us) >= unit_us * 0.9995:
            return f"{number(time_us / unit_us)} {unit}"
    return f"{number(time_us)} µs"


def figure(value: float, metric: str) -> str:
    return duration(value) if metric == "time_us" else f"{number(value)} {UNITS[metric]}"


def change(ratio: float | None) -> str:
    """A ratio of times, new over old."""
    if ratio is None:
        return "no ratio"
    if 0.5 < ratio < 2:
        return f"{ratio - 1:+.1%}" if abs(ratio - 1) >= 0.0005 else "0.0%"
    return f"\N{MULTIPLICATION SIGN}{number(ratio)}" if ratio > 1 else f"÷{number(1 / ratio)}"


def number(value: float) -> str:
    """Three significant digits, or all of the digits before the point."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:.3g}"


def percent(share: float) -> str:
    """Never rounded to all or nothing."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def with_code(message: str) -> str:
    """The HTML of a message for the terminal, which has settings between backticks."""
    return re.sub(r"`(\w+)`", r"<code>\1</code>", html.escape(message))


def name(value: object, width: int = LONGEST_NAME) -> str:
    """Text from a profile, bounded in length and with control characters spelled out."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    return shorten(printable(text[: width + 1]), width)
