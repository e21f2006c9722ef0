"""Three significant digits, with a unit."""

from collections.abc import Sequence


def three_digits(value: float) -> str:
    rounded = float(f"{value:.3g}")
    return f"{rounded:.0f}" if rounded >= 100 else f"{rounded:#.3g}"


def _scaled(value: float, units: Sequence[str], step: int = 1000) -> str:
    for unit in units[:-1]:
        if value < 999.5:
            return f"{three_digits(value)} {unit}"
        value /= step
    return f"{three_digits(value)} {units[-1]}"


def format_seconds(seconds: float) -> str:
    return _scaled(seconds * 1e9, ["ns", "µs", "ms", "s"])


def format_bytes(count: float) -> str:
    return _scaled(count, ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"], step=1024)


def format_rate(per_second: float, unit: str) -> str:
    return _scaled(per_second, [f"{prefix}{unit}/s" for prefix in ("", "k", "M", "G", "T", "P")])
