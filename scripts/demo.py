"""Trains briefly on each built-in sample, a fundus photograph and a drawn volume, and segments it with the result."""

import sys
from pathlib import Path

from vesselflow.cli import main
from vesselflow.inputs import sample_picture, sample_volume

BRIEFLY = ["--epochs", "2", "--steps-per-epoch", "10"]
OUTPUTS = ["--outputs", "mask,vesselness,overlay,measurements"]


def demo(folder: Path) -> int:
    results = folder / "results"
    for run, image in ((folder / "train_2d", sample_picture()), (folder / "train_3d", sample_volume(folder))):
        status = main(["train", str(image), "--out", str(run), *BRIEFLY]) or main(
            ["segment", str(image), "--out", str(results), "--weights", str(run / "model.pt"), *OUTPUTS]
        )
        if status:
            return status
    print("\nThe pictures:", *sorted(results.glob("*_overlay.png")), sep="\n  ")
    print(f"The report:\n  {results / 'report.html'}")
    return 0


if __name__ == "__main__":
    sys.exit(demo(Path(sys.argv[1] if len(sys.argv) > 1 else "runs/demo")))
