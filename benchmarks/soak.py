"""Run the whole graph for an hour, with faults thrown in, and judge its memory and latency.

Run it with `make soak`, or directly in a shell that has sourced the colcon install.
"""

from __future__ import annotations

import argparse
import json
import os
import time
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Iterator

import numpy as np
from live_graph import IMAGE, NODES, OWN, TRACKS, Bench, machine, make_parser, run, spread
from soak_faults import FAULTS, throw
from vision_msgs.msg import Detection2DArray

from hstr_ros.errors import HstrError
from hstr_ros.outputs import unused_name

SETTLING = 300  # seconds, by which every fault has been thrown in once
MEMORY_GROWTH = 0.05
LATENCY_GROWTH = {50: (0.2, 0.002), 99: (0.5, 0.01)}  # for each percentile: a share, and seconds
RECOVERY = 10  # seconds from a fault's end, within which fusion must be back
SETTLE = 0.5  # seconds of frames sent before and after those that are timed


def typical(calms: list[list[float]], rank: float) -> float:
    """The median calm's percentile. Pooled, the 99th would be set by a single stall."""
    return float(np.median([np.percentile(each, rank) for each in calms]))


class Soak:
    """Each round is a fault, the wait for a fused frame, and a calm in which all is measured."""

    def __init__(self, bench: Bench, args: argparse.Namespace) -> None:
        self.bench, self.args = bench, args
        self.settling = min(SETTLING, args.seconds / 2)
        self.rounds: list[dict[str, Any]] = []
        self._latencies: list[dict[str, list[float]]] = []  # for each round
        self._start, self._random = time.monotonic(), np.random.default_rng(args.seed)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def faults(self) -> Iterator[str]:
        while True:
            yield from self._random.permutation(FAULTS).tolist()

    def round(self, fault: str) -> None:
        bench, spell = self.bench, max(self.settling / len(FAULTS) / 3, 0.5)
        throw(fault, bench, spell, self._random)
        bench.forget()
        ended = time.monotonic()
        bench.play(RECOVERY, until=bench.fused)
        recovery = time.monotonic() - ended if bench.fused() else None
        reasons = [status.reason for status in bench.statuses.values() if status.reason]
        bench.play(SETTLE)

        bench.forget()
        start, before = time.monotonic(), self._totals()
        bench.play(spell)
        seconds, after, calm = time.monotonic() - start, self._totals(), dict(bench.sent)
        bench.play(SETTLE)
        bench.sent = calm
        latencies = {topic: bench.latencies(topic) for topic in (IMAGE, TRACKS)}
        counts = {topic: len(each) for topic, each in latencies.items()}
        self._latencies.append(latencies)
        self.rounds.append(
            {
                "time": self.elapsed,
                "fault": fault,
                "recovery_s": recovery,
                "last_reason": reasons[-1] if reasons else "",
                "calm_s": seconds,
                "output": bench.output().partition(", since ")[0],
                "frames": {"in": len(calm), "fused": bench.fused(), **counts},
                "latency_ms": {t: 1000 * np.median(x) if x else None for t, x in latencies.items()},
                "megabytes": {name: node.megabytes() for name, node in bench.nodes.items()},
                "heap_megabytes": {n: node.megabytes("RssAnon") for n, node in bench.nodes.items()},
                **{k: {n: x - before[k].get(n, 0) for n, x in v.items()} for k, v in after.items()},
            }
        )

    def _totals(self) -> dict[str, dict[str, float]]:
        traffic = {**self.bench.cameras.bytes, **self.bench.bytes}
        return {"cpu_s": self.bench.cpu_seconds(), "bytes": traffic}

    def judge(self) -> tuple[list[str], list[str]]:
        """The table's lines, and the failures."""
        times = np.array([each["time"] for each in self.rounds])
        early = times <= max(self.settling, times[0])
        late = times >= times[-1] - self.settling
        calm = sum(each["calm_s"] for each in self.rounds)

        def total(field: str, key: str) -> float:
            return sum(each[field].get(key, 0) for each in self.rounds)

        mark, growth = f"{self.settling:g} s", []
        lines = [f"{'':24}{'MB at ' + mark:>14}{'at the end':>12}{'most':>8}{'cores':>8}"]
        for name in self.bench.nodes:
            # A level is the median of a fifth of the settling time: a minute.
            sizes = np.array([each["megabytes"][name] for each in self.rounds])
            levels = [
                np.median(sizes[(times > t - self.settling / 5) & (times <= t)]) for t in times
            ]
            first, *later = levels[early.sum() - 1 :]
            last, most = levels[-1] / first - 1, max([first, *later]) / first - 1
            cores = total("cpu_s", name) / calm
            lines.append(f"{name:24}{first:14.0f}{last:+12.1%}{most:+8.1%}{cores:8.2f}")
            if most > MEMORY_GROWTH:
                growth.append(f"{name}'s memory grew by {most:.1%}")
        lines.append(f"{OWN:58}{total('cpu_s', OWN) / calm:8.2f}")

        sent = total("frames", "in")
        for topic in IMAGE, TRACKS:
            first, last = (
                [each[topic] for each, used in zip(self._latencies, part) if used and each[topic]]
                for part in (early, late)
            )
            lines.append(f"{topic:24}{total('frames', topic) / sent:.1%} of {sent} calm frames")
            for label, calms in (f"first {mark}", first), ("last", last):
                lines.append(f"  {label:22}{spread([x for each in calms for x in each])}")
            if not (first and last) or any(
                typical(last, rank) > (1 + share) * typical(first, rank) + seconds
                for rank, (share, seconds) in LATENCY_GROWTH.items()
            ):
                growth.append(f"the latency of {topic} is not flat")
        sizes = Counter(each["output"] for each in self.rounds).most_common()
        lines += [f"{'output':24}{size}, in {count} calms" for size, count in sizes]
        lines.append(f"{'fused':24}{total('frames', 'fused') / sent:.1%}")

        stuck = [each["fault"] for each in self.rounds if each["recovery_s"] is None]
        failures = [f"no fused frame within {RECOVERY} s of: {name}" for name in sorted(set(stuck))]
        waits = [(each["recovery_s"] or RECOVERY, each["fault"]) for each in self.rounds]
        lines.append(
            f"{'faults':24}{len(waits)}; fused again after {np.median([w for w, _ in waits]):.2f} s"
            " (median), {:.2f} s at worst ({})".format(*max(waits))
        )
        for topic in self.rounds[-1]["bytes"]:
            listened = self.bench.listened[topic]
            rate = self.bench.bytes[topic] / listened if listened else total("bytes", topic) / calm
            lines.append(f"{topic:24}{8 * rate / 1e6:.3g} Mbit/s")
        if times[-1] < 2 * SETTLING:  # caches still fill, and the effort still rises
            return [*lines, f"Growth is judged from {2 * SETTLING} s on."], failures
        return lines, growth + failures


def main(stack: ExitStack) -> int:
    parser = make_parser(__doc__, seconds=3600)
    parser.add_argument("--out", type=Path, help="a new folder for soak.json and the nodes' logs")
    parser.add_argument("--seed", type=int, default=0, help="of the faults' order")
    args = parser.parse_args()
    if args.jpeg:
        parser.error("the faults need raw images: leave --jpeg out")
    out = args.out or unused_name("hstr_soak")
    if out.exists():
        raise HstrError(f"{out} already exists: choose another name")
    out.mkdir(parents=True)
    bench = Bench(stack, f"/soak_{os.getpid()}", out.resolve())
    bench.start_cameras(args)
    bench.listen(Detection2DArray, "hstr/detections")
    bench.listen(Detection2DArray, TRACKS)
    bench.start(NODES, args.parameters)
    bench.warm_up()
    soak, table, failures, crashes = Soak(bench, args), [], [], []

    def write(finished: bool) -> None:
        report = {"version": 1, "machine": machine(), "settings": vars(args), "finished": finished}
        report.update(table=table, failures=crashes + failures, rounds=soak.rounds)
        (out / "soak.partial").write_text(json.dumps(report, indent=1, default=str))
        (out / "soak.partial").replace(out / "soak.json")

    print(f"Soaking for {args.seconds:g} s, as process {os.getpid()}.")
    print(f"{out / 'soak.json'} holds the figures so far.", flush=True)
    try:
        for fault in soak.faults():
            soak.round(fault)
            table, failures = soak.judge()
            write(finished=False)
            if soak.elapsed >= args.seconds:
                break
        for name, node in bench.nodes.items():
            if node.stop() or "Traceback" in node.log:
                crashes.append(f"{name} did not run and end cleanly: see {out / name}")
    except HstrError as error:
        crashes.append(f"during {fault}, {error}")
    except (KeyboardInterrupt, SystemExit):
        crashes.append("it was interrupted")
    except Exception:  # an hour's figures are worth printing whatever happened
        crashes.append(traceback.format_exc())
    write(finished=True)
    print(
        "{}x{} at {:g} Hz for {:.0f} s, on {}".format(
            *args.size, args.rate, soak.elapsed, machine()
        )
    )
    print(
        *table,
        *[f"FAILED: {each}" for each in crashes + failures] or ["Passed."],
        sep="\n",
        flush=True,
    )
    return int(bool(crashes or failures))


if __name__ == "__main__":
    run(main)
