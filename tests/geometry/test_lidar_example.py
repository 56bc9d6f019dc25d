"""examples/lidar.py finds the cars of its street, and refuses files that are not sweeps."""

import runpy
import sys
from pathlib import Path

import matplotlib.image
import pytest
import torch

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "lidar.py"))


@pytest.fixture(scope="module")
def sweep():
    return EXAMPLE["generate_sweep"]().numpy()


@pytest.fixture
def run_on(monkeypatch, capsys, tmp_path):
    def run(data):
        if data is not None:
            (tmp_path / "sweep.bin").write_bytes(data)
        monkeypatch.setattr(sys, "argv", ["lidar.py", str(tmp_path / "sweep.bin"), f"--output={tmp_path / 'view.png'}"])
        EXAMPLE["main"]()
        return capsys.readouterr().out

    return run


def test_each_car_is_found_once_and_drawn(sweep, run_on, tmp_path):
    lines = [line.split() for line in run_on(sweep.tobytes() + b"\xff" * 16).splitlines() if "yaw" in line]
    x, y, yaw = torch.tensor(sorted([float(words[at]) for at in (1, 4, 7)] for words in lines)).T
    cars = torch.tensor(sorted(EXAMPLE["CARS"]))
    torch.testing.assert_close(torch.stack([x, y], 1), cars[:, :2], rtol=0, atol=0.25)
    assert ((yaw.deg2rad() - cars[:, 2]).sin().abs() < 0.15).all()
    red, green, *_ = matplotlib.image.imread(tmp_path / "view.png").T
    assert ((red > 0.95) & (green < 0.45)).sum() > 500


@pytest.mark.slow
def test_a_sweep_with_no_point_in_range(sweep, run_on):
    assert "0 proposals and 0 cars" in run_on((sweep[:50] - [100, 0, 0, 0]).astype("<f4").tobytes())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda points: points.tobytes()[:-5], "is truncated"),
        (lambda _: b"", "has 0 bytes"),
        (lambda _: None, "No such file"),
        (lambda points: points.astype("<f8").tobytes(), "is not a KITTI sweep"),
        (lambda points: points[:, [0, 1, 2, 3, 3]].tobytes(), "is not a KITTI sweep"),
        (lambda _: b"1.5 2.25 0.5 0.1\n" * 16, "is not a KITTI sweep"),
        (lambda _: b"\xff" * 32, "is not a KITTI sweep"),
    ],
    ids=["truncated", "empty", "missing", "float64", "five columns", "text", "NaN"],
)
def test_other_files_are_refused(sweep, run_on, spoil, message):
    with pytest.raises(SystemExit, match=message):
        run_on(spoil(sweep[:400]))
