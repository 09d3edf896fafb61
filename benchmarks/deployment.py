"""What export, fp16 and int8 cost a model: AP on the validation split, size and latency.

    python benchmarks/deployment.py MODEL DATASET OUTPUT_FOLDER [HEIGHT WIDTH]

PyTorch is scored with the model's own preprocessing or, if a size is given, stretched to that as the export is.
"""

import sys
from pathlib import Path

import detr
from detr.cli.printer import print_events
from detr.io.events import show_table, silenced


def main(model: str, data: str, folder: str, *sides: str) -> None:
    size, output = tuple(map(int, sides)) or None, Path(folder)
    single = detr.export(model, output / "float.onnx", size=size, stretch=bool(size), data=data)
    half = detr.export(model, output / "fp16.onnx", size=size, stretch=bool(size), data=data, fp16=True)
    original = detr.load(model, device="cpu")
    if size:
        original.backend.settings = detr.load(single, device="cpu").settings
    with silenced():
        torch_ap, half_ap = (detr.evaluate(each, data)["AP"] for each in (original, half))
    result = detr.quantize(single, data, output / "int8.onnx", json=output / "int8.json")
    rows = [["PyTorch", f"{100 * torch_ap:.2f}", "", ""]]
    rows += [
        [name, f"{100 * each.AP:.2f}", f"{each.bytes / 1e6:.1f}", f"{each.latency_ms:.0f}"]
        for name, each in (("float", result.before), ("int8", result.after))
    ]
    rows.insert(2, ["fp16", f"{100 * half_ap:.2f}", f"{half.stat().st_size / 1e6:.1f}", ""])
    show_table(["", "AP", "MB", "ms"], rows)


if __name__ == "__main__":
    print_events()
    main(*sys.argv[1:]) if len(sys.argv) in (4, 6) else sys.exit(__doc__)
