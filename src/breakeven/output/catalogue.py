"""Format the catalogue of devices, for `breakeven hardware`."""

from collections.abc import Iterable, Iterator
from typing import Any

from breakeven.core.dtypes import BFLOAT16, FLOAT16, FLOAT32
from breakeven.core.units import format_bytes, format_rate, format_share, three_digits
from breakeven.costmodel.hardware.device import Hardware
from breakeven.devices.datasheet import ASSUMED, FIGURES
from breakeven.output.layout import Lines, paragraphs, sections, table, wrapped

KERNEL_NAMES = {
    "vector_products": "matrix products in float32",
    "matrix_products": "matrix products in 16 bits",
    "streams": "elementwise and row kernels",
    "attention": "fused attention",
    "convolutions": "convolutions in float32",
}
NO_TIMINGS = "no timings"


def document(device: Hardware) -> dict[str, Any]:
    """Return the object that `--json` prints for one device."""
    sheet = device.sheet
    names = {"name": device.name, "target": device.target, "device_name": sheet.device_name}
    return names | {
        "vendor": sheet.vendor,
        "note": sheet.note,
        "figures": sheet.figures,
        "sources": dict(device.sources),
        "fitted": {kind: fit._asdict() for kind, fit in device.fits.items()},
        "model_errors": dict(device.model_errors),
    }


def _errors(errors: Iterable[float | None]) -> str:
    """Format the range of some median errors."""
    ordered = sorted(each for each in errors if each is not None)
    return "–".join(dict.fromkeys(f"{each:.0%}" for each in ordered[:1] + ordered[-1:])) or NO_TIMINGS


def _line(device: Hardware) -> tuple[str, ...]:
    sheet, memory = device.sheet, device.sheet.figures.get("memory_bytes")
    half = next((each for each in (BFLOAT16, FLOAT16) if each in sheet.dtypes), None)
    peaks = (three_digits(sheet.peak(x) / 1e12) if x and x in sheet.dtypes else "" for x in (FLOAT32, half))
    products = _errors(fit.median_error for kind, fit in device.fits.items() if kind.endswith("products"))
    models = _errors(each["median_error"] for each in device.model_errors.values())
    bandwidth = format_rate(sheet.figure("memory_bytes_per_s"), "B")
    return device.name, format_bytes(memory) if memory else "unknown", bandwidth, *peaks, products, models


def listing(devices: Iterable[Hardware]) -> str:
    """Format one line per device."""
    headings = "Name", "Memory", "Bandwidth", "float32", "16-bit", "gemm is off by", "Models are off by"
    legend = [
        "float32 and 16-bit are the data sheets' peaks, in TFLOP/s. The last two columns give the median "
        "error of the estimated times against published ones, in the dtypes that have some. Elsewhere, a "
        "device borrows from similar devices.",
        "For one device's figures and their sources: breakeven hardware NAME",
    ]
    lines = list(map(_line, devices))
    answer = f"breakeven can estimate these {len(lines)} devices. Give their names to `place --hardware`."
    return sections([answer, table([headings, *lines]), paragraphs(legend)])


def _figure(key: str, value: float) -> str:
    if key.endswith(("_flops", "_ops")):
        return format_rate(value, "OP" if key.endswith("_ops") else "FLOP")
    if key.endswith("_per_s"):
        return format_rate(value, "B")
    return format_bytes(value) if key.endswith("_bytes") else f"{value:g}"


def _measured_errors(device: Hardware) -> Iterator[str]:
    for kind, name in KERNEL_NAMES.items():
        if fit := device.fits.get(kind):
            error = format_share(fit.median_error or 0)
            yield f"  {name}: {error}, on the {fit.rows} fitted rows of {fit.source}"
        else:
            yield f"  {name}: {NO_TIMINGS}, so it borrows from similar devices"
    for each in device.model_errors.values():
        error = format_share(each["median_error"])
        yield f"  whole models: {error}, on {each['rows']} times of {each['source']}"
    if not device.model_errors:
        yield f"  whole models: {NO_TIMINGS}"


def details(device: Hardware) -> str:
    """Format a device's figures, their sources, and the measured errors of its estimates."""
    sheet, sources = device.sheet, list(dict.fromkeys(device.sources.values()))
    lines: Lines = [("  Figure", "Value", "Source")]
    for key in FIGURES:
        if key in sheet.figures:
            lines.append(
                (f"  {key}", _figure(key, sheet.figures[key]), f"[{sources.index(device.sources[key]) + 1}]")
            )
        elif key in ASSUMED:
            lines.append((f"  {key}", _figure(key, ASSUMED[key]), "unknown, so assumed"))
    title = wrapped(
        f"{sheet.device_name} is the target {device.target}."
        + (f" Note: {sheet.note}." if sheet.note else "")
    )
    numbered = paragraphs(f"  [{number}] {source}" for number, source in enumerate(sources, start=1))
    return sections(
        [
            title,
            table(lines),
            numbered,
            paragraphs(["Median error of its estimates:", *_measured_errors(device)]),
        ]
    )
