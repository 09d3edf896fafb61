"""The peak memory of `detr predict` on some images and frames, and on ten times as many. Linux only.

    python benchmarks/evaluation_memory.py [--count 30]

The model is a tiny one, so that anything kept for each image would stand out.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from detr import cli
from detr.cli.printer import print_events
from detr.data.synthetic import write_shapes
from detr.io.events import silenced
from detr.media.images import read_image
from detr.media.video import writing_video
from detr.weights.file import save_weights

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.tiny import tiny_model


def peak_megabytes(*arguments: object) -> float:
    Path("/proc/self/clear_refs").write_text("5", encoding="ascii")  # forgets the peak so far
    with silenced():
        if status := cli.main(list(map(str, arguments))):
            raise SystemExit(status)
    return int(Path("/proc/self/status").read_text(encoding="utf-8").partition("VmHWM:")[2].split()[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=30)
    few = parser.parse_args().count
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        save_weights(tiny_model(), model := folder / "tiny.safetensors")
        options = ("--threshold", 0, "--output", folder / "drawn", "--json", folder / "found.json")
        for count in (few, 10 * few):
            images = write_shapes(folder / str(count), train=0, val=count, size=(480, 640)) / "val"
            with writing_video(video := folder / f"{count}.mp4", 25) as add:
                for path in sorted(images.iterdir()):
                    add(read_image(path))
            for kind, source in (("images", images), ("frames", video)):
                peak = peak_megabytes("predict", model, source, *options)
                print(f"{count:5} {kind}: {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    print_events()
    main()
