"""Draws measurements under the machine's two limits. Importing this needs matplotlib."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from tegula.bench.limits import Limits
from tegula.bench.measurement import Measurement

_GIGA = 1e9
_PEER_MARKERS = "x+12"


def _draw_roof(axes: Axes, limits: Limits, arithmetic: str, intensities: list[float]) -> None:
    peak, bandwidth = limits.operations_per_second / _GIGA, limits.bytes_per_second / _GIGA
    ridge = peak / bandwidth
    left, right = min([ridge, *intensities]) / 2, max([ridge, *intensities]) * 2
    label = f"Limits: {bandwidth:.0f} GB/s from memory, {peak:.0f} GFLOP/s of {arithmetic}"
    axes.plot([left, ridge, right], [left * bandwidth, peak, peak], color="black", label=label)
    axes.set_xlim(left, right)


def draw_roofline(measurements: Sequence[Measurement], limits: Limits, arithmetic: str, title: str, path: Path) -> None:
    """Each case is a numbered dot, joined to its peers. Cases that do no arithmetic have no place on a roofline."""
    cases = [each for each in measurements if each.operations]
    colours = {name: f"C{index}" for index, name in enumerate(dict.fromkeys(each.operator for each in cases))}
    peers = dict.fromkeys(name for each in cases for name in each.peers)
    markers = {name: _PEER_MARKERS[index % len(_PEER_MARKERS)] for index, name in enumerate(peers)}

    figure = Figure(figsize=(12, 6), layout="constrained")
    axes = figure.subplots()
    axes.set(xscale="log", yscale="log", xlabel="Operations per byte", ylabel="GFLOP/s", title=title)
    axes.grid(alpha=0.25)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(FormatStrFormatter("%g"))
        axis.set_minor_formatter(NullFormatter())
    _draw_roof(axes, limits, arithmetic, [each.operations / each.bytes for each in cases])
    for name, marker in {"Tegula": "o", **markers}.items():
        axes.plot([], [], marker, color="grey", label=name)
    figure.legend(loc="outside lower left", ncols=2 + len(markers), frameon=False)

    key = []
    for number, each in enumerate(cases, 1):
        intensity, colour = each.operations / each.bytes, colours[each.operator]
        rate = each.operations / each.seconds / _GIGA
        for name, peer in each.peers.items():
            peer_rate = each.operations / peer.seconds / _GIGA
            axes.plot([intensity] * 2, [peer_rate, rate], color=colour, linewidth=0.8, alpha=0.5)
            axes.plot(intensity, peer_rate, markers[name], color=colour, markersize=7)
        axes.plot(intensity, rate, "o", color=colour, markersize=12, markeredgecolor="white", zorder=2 + number)
        axes.text(
            intensity, rate, str(number), color="white", size=7, ha="center", va="center_baseline", zorder=2 + number
        )
        key.append(
            Line2D([], [], marker="o", linestyle="", color=colour, label=f"{number}  {each.operator}, {each.case}")
        )
    if key:
        figure.legend(handles=key, loc="outside right upper", fontsize=8, frameon=False)
    figure.savefig(path, dpi=130)
