"""Results as a Markdown table."""

from typing import Any

from believer.tables import markdown
from benchmarks.commands import RELEASE
from benchmarks.training.suites import PEER

Result = dict[str, Any]
RIVALS = PEER, RELEASE


def table(results: list[Result]) -> str:
    peers = {r["case"]: r for r in results if r["learner"] in RIVALS and "error" not in r}
    columns = ["Task", "Seed", "Return", "Wall time", "Frames", "Frames/s", "Memory", "Notes"]
    return markdown(columns, (_row(r, peers.get(r["case"])) for r in results))


def _row(result: Result, peer: Result | None) -> list[str]:
    is_peer = result["learner"] in RIVALS
    start = [result["case"] + f", {result['learner']}" * is_peer, str(result["seed"])]
    if "error" in result:
        return [*start, "failed", "", "", "", "", result["error"]]
    notes = []
    if "success_rate" in result:
        notes.append(f"{result['success_rate']:.1%} won, in {result['mean_length']:.1f} steps")
    if peer and not is_peer:
        notes.append(f"{peer['seconds'] / result['seconds']:.1f} × as fast")
    return [
        *start,
        f"{result['mean_return']:.3f} ± {result['stderr']:.3f}",
        f"{result['seconds']:.0f} s",
        f"{result['frames'] / 1e6:.3g}M",
        f"{result['frames_per_second']:,.0f}" if result["frames_per_second"] else "",
        f"{result['megabytes'] / 1000:.2f} GB" if "megabytes" in result else "",
        "; ".join(notes),
    ]
