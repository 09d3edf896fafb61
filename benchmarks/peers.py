"""Our exports beside their peers: ONNX Runtime on one core, 640×640, 80 classes.

    python -m benchmarks.peers OUT PHOTOS PYTHON_WITH_ULTRALYTICS [OTHER.onnx ...]

Ultralytics is AGPL, so it exports in an environment of its own. All weights are random, which does not change the time,
and every block of the int8 file computes on integers. Files that OUT already has are kept.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image

import detr
from detr.cli.printer import print_events
from detr.deploy.scoring import latencies_ms
from detr.inference.runtimes import session_options
from detr.io.events import show_table
from tests.weights.transformers_models import saved_model

SIDE, ROUNDS = 640, 40
YOLO = f"from ultralytics import YOLO; YOLO('yolo26n.yaml').export(format='onnx', imgsz={SIDE})"


class Outputs(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self.model(images)
        return outputs.logits, outputs.pred_boxes


def main(output: str, photos: str, python: str, *others: str) -> None:
    (folder := Path(output)).mkdir(parents=True, exist_ok=True)
    yolo, plain, ours, int8 = (folder / f"{name}.onnx" for name in ("yolo26n", "plain", "float", "int8"))
    if not yolo.exists():
        subprocess.run(
            [python, "-c", YOLO], cwd=folder, env=os.environ | {"YOLO_OFFLINE": "true"}, check=True
        )
    if not plain.exists():
        noise = np.random.default_rng(0).integers(256, size=(2, 40, 40, 3), dtype=np.uint8)
        model, _ = saved_model(
            "dfine_n", folder / "dfine_n", list(map(Image.fromarray, noise)), num_labels=80
        )
        os.environ["TRANSFORMERS_DISABLE_TORCH_CHECK"] = "1"  # an assertion that has no ONNX form
        torch.onnx.export(
            Outputs(model).eval(), (torch.rand(1, 3, SIDE, SIDE),), plain, external_data=False, verbose=False
        )
    if not ours.exists():
        detr.export(folder / "dfine_n", ours)
    if not int8.exists():
        detr.quantize(ours, photos, int8, max_ap_drop=200, calibration_images=4)

    torch.set_num_threads(1)
    files = [yolo, plain, ours, int8, *map(Path, others)]
    sessions = [
        onnxruntime.InferenceSession(file, session_options(), ["CPUExecutionProvider"]) for file in files
    ]
    images = np.random.default_rng(0).random((1, 3, SIDE, SIDE), np.float32)
    values = images, np.array([[SIDE, SIDE]], np.int64)  # an export that does not stretch takes both
    feeds = [
        {given.name: x for given, x in zip(each.get_inputs(), values, strict=False)} for each in sessions
    ]
    times = latencies_ms(list(zip(sessions, feeds, strict=True)), ROUNDS)
    show_table(
        ["file", "ms", "of YOLO26n's", "of the plain export's", "MB"],
        [
            [
                file.name,
                f"{ms:.0f}",
                f"{ms / times[0]:.2f}",
                f"{ms / times[1]:.2f}",
                f"{file.stat().st_size / 1e6:.1f}",
            ]
            for file, ms in zip(files, times, strict=True)
        ],
    )


if __name__ == "__main__":
    print_events()
    main(*sys.argv[1:]) if len(sys.argv) > 3 else sys.exit(__doc__)
