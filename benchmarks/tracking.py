"""`detr track` on drawn videos of known objects: its counts, its own cost for a frame, and its memory.

    python -m benchmarks.tracking OUT

The model is trained for two minutes on other such videos, once. Run this on an idle machine.
"""

import sys
import time
from pathlib import Path

import numpy as np
import psutil

import detr
from detr.inference.selection import FAINTEST
from detr.io.events import show_table, silenced
from detr.io.files import write_text
from detr.tracking.tracker import ObjectTracker
from tests.tracking.scenes import NAMES, RATE, Scene

FRAMES = 340
CASES = [(seed, FRAMES, 10) for seed in range(3)] + [(3, FRAMES, 4), (4, 10 * FRAMES, 10)]  # and the gap


def trained(folder: Path) -> Path:
    if not (folder / "run").exists():
        for seed in range(100, 110):
            scene = Scene(FRAMES, seed, gap=6)
            for frame in range(20, FRAMES, 20):
                boxes = [
                    (NAMES.index(name), (corners / np.tile(scene.size, 2)).clip(0, 1))
                    for _, name, corners in scene.objects(frame)
                ]
                rows = [[label, *(box[:2] + box[2:]) / 2, *box[2:] - box[:2]] for label, box in boxes]
                file = folder / "data" / f"{seed}-{frame}.txt"
                write_text(file, "".join(" ".join(map(str, row)) + "\n" for row in rows))
                scene.picture(frame).save(file.with_suffix(".jpg"))
        write_text(folder / "data" / "classes.txt", "\n".join(NAMES))
        keys = {"data.root": folder / "data", "train.minutes": 2, "train.latency_ms": 15}
        detr.train("auto", keys | {"train.output_dir": folder / "run"})
    return folder / "run"


def main(output: str) -> None:
    folder = Path(output)
    predictor, rows = detr.load(trained(folder)), []
    for seed, frames, gap in CASES:
        scene, memory = Scene(frames, seed, gap=gap), []
        with silenced():
            counts = detr.track(
                predictor,
                scene.write(folder / f"{seed}.mp4"),
                folder / "drawn",
                lines=[(240, 0, 240, 320)],
                json=folder / f"{seed}.json",
                on_frame=lambda _, kept=memory: kept.append(psutil.Process().memory_info().rss),
            )
        objects, crossings = scene.truth()
        pairs = [(counts["objects"].total(), objects.total())]
        pairs += [(counts[f"line 1 {way}"].total(), crossings[way]) for way in ("leftward", "rightward")]
        rows.append(
            [seed, frames, *(f"{found} of {true}" for found, true in pairs), f"{max(memory) / 1e6:.0f}"]
        )
    show_table(["seed", "frames", "objects", "leftward", "rightward", "peak MB"], rows)

    least = np.array(predictor.settings.thresholds())
    found = list(
        predictor.stream(folder / "0.mp4", threshold=dict(zip(NAMES, FAINTEST * least, strict=True)))
    )
    started = time.perf_counter()
    objects = sum(np.count_nonzero(each.tracks) for each in ObjectTracker(least, RATE).follow(found)) / len(
        found
    )
    print(
        f"The tracker takes {1000 * (time.perf_counter() - started) / len(found):.1f} ms for {objects:.0f} objects."
    )


if __name__ == "__main__":
    detr.print_events()
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
