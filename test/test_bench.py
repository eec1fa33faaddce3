import json

import pytest

from hstr_ros.cli import main


def bench(tmp_path, *flags):
    out = tmp_path / "bench.json"
    assert main(["bench", "--seconds", "0", "--out", str(out), *flags]) == 0
    return {(row["name"], row["size"]): row for row in json.loads(out.read_text())["rows"]}


def test_each_size_gets_its_rows(tmp_path, capsys):
    rows = bench(tmp_path, "--no-baseline", "--size", "160x96", "--size", "203x120")
    assert len(rows) == 6
    for size in "160x96", "200x120":
        ahead, live, alone = (
            rows[f"lite{mode}", size]["psnr"] for mode in (", looking ahead", "", ", no reference")
        )
        assert ahead > live > alone
    assert "| lite, looking ahead | 200x120" in capsys.readouterr().out


def test_the_baseline_is_timed_in_the_same_run(tmp_path):
    pytest.importorskip("torch")
    rows = bench(tmp_path, "--size", "128x96")
    baseline, fast, lite = (rows[n, "128x96"] for n in ("published network", "hstrnet", "lite"))
    assert lite["speed_up"] == pytest.approx(baseline["mean_ms"] / lite["mean_ms"])
    assert fast["agreement_db"] > 45
    assert fast["psnr"] is None  # its weights are random
