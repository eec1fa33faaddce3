"""A flight's figures as sentences and tables, for the page and the terminal."""

from __future__ import annotations

from typing import Any, List, Mapping

from hstr_ros.evaluation.flight import BICUBIC, FUSED

Report = Mapping[str, Any]
Table = List[List[str]]

WORTHWHILE = 0.5  # dB from the second camera, below which few would see a difference
_SLOW = (
    " Expect more in flight: with so slow a camera, a scored frame's reference is a whole period "
    "old, which is the worst case."
)
_LABELLED = {
    "precision": "Precision",
    "recall": "Recall",
    "mota": "MOTA",
    "idf1": "IDF1",
    "hota": "HOTA",
}


def verdict(report: Report) -> str:
    gain, least = report["gain_db"], report["settings"]["min_gain"]
    if gain is None:
        skipped = report["held_out"]["skipped"]
        cause = f"mostly because {next(iter(skipped))}" if skipped else "since the bag has none"
        return f"No score: no reference could serve as the truth, {cause}."
    added = report["reference_gain_db"]
    text = (
        f"The second camera {'adds' if added >= 0 else 'costs'} {abs(added):.2f} dB. In all, "
        f"fusion with {report['models'][0]} {'gains' if gain >= 0 else 'loses'} {abs(gain):.2f} dB "
        f"{'over' if gain >= 0 else 'against'} plain upscaling"
    )
    if not report["flown"]["fused"][report["models"][0]]:
        text += ", though no frame was fused"
    return text + (f", short of the {least:g} dB asked for." if report["passed"] is False else ".")


def mood(report: Report) -> str:
    """The verdict's colour, as a class of the style sheet."""
    added = report["reference_gain_db"]
    if report["passed"] is False or (added is not None and min(added, report["gain_db"]) < 0):
        return "bad"
    return "good" if added is not None and added >= WORTHWHILE else "unknown"


def basis(report: Report) -> str:
    held_out = report["held_out"]
    if report["scored_against"] == "held_out":
        return (
            f"Measured with no ground truth, on {held_out['frames']} held-out "
            f"reference{'s' * (held_out['frames'] > 1)}, over {held_out['area']:.0%} of the view. "
            f"{held_out['better']:.0%} of them gained over bicubic."
        ) + _SLOW * any(0 < (row["rate_hz"] or 0) < 1 for row in report["gaps"].values())
    if report["scored_against"]:
        return "Measured against the bag's truth, since no reference could be held out."
    return "`hstr check` on the same input names what is wrong with the cameras, and the fix."


def summary(report: Report) -> str:
    """For the terminal."""
    lines = [report["verdict"], basis(report)]
    scored = [(key, report[key]) for key in ("held_out", "truth") if report[key]]
    tables = [(key, score_table(scores)) for key, scores in scored if scores["frames"]]
    tables += [("tracking", tracking_table(report))] if report["settings"]["labels"] else []
    for title, table in tables:
        table[0][0] = ", ".join(filter(None, [title.replace("_", " "), table[0][0]]))
        first, *widths = (max(map(len, column)) for column in zip(*table))
        lines.append("")
        for name, *cells in table:
            lines.append("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]))
    return "\n".join([*lines, ""])


def score_table(scores: Report) -> Table:
    apart = scores.get("at_references", {}).get("psnr")
    rows = [[f"{scores['frames']} frames", "PSNR, dB", "Over bicubic", "SSIM"]]
    rows[0] += [f"PSNR of {scores['at_references']['frames']} at references"] if apart else []
    for name, psnr in scores["psnr"].items():
        if name != FUSED:
            gain = "" if name == BICUBIC else f"{scores['gain_db'][name]:+.2f}"
            rows.append([name, f"{psnr:.2f}", gain, f"{scores['ssim'][name]:.4f}"])
            rows[-1] += [f"{apart[name]:.2f}"] if apart else []
    return rows


def tracking_table(report: Report) -> Table:
    shares = _LABELLED if report["settings"]["labels"] else {}
    rows = [["", "Detections a frame", "Tracks", "Frames a track", *shares.values()]]
    for name, row in report["tracking"].items():
        counts = f"{row['detections_per_frame']:.1f}", row["tracks"], f"{row['track_length']:.1f}"
        rows.append([name, *map(str, counts), *(f"{100 * row[key]:.1f}" for key in shares)])
    return rows
