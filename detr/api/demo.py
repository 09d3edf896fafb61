"""The demo: draw a dataset, train on it, show what the model finds, and export and quantize it."""

from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from detr.api.deploy import export, quantize
from detr.api.inference import load
from detr.api.training import train
from detr.config import DataConfig, load_config
from detr.data.datasets import open_dataset
from detr.data.synthetic import write_shapes
from detr.errors import InputError, RunError
from detr.io.events import command, log
from detr.io.files import make_folder, unused_path

_PICTURES, _PICTURE_SIDE = 8, 384


def demo(output: str | Path | None = None, overrides: Sequence[str] = ()) -> Path:
    """Train on drawn shapes in a new folder, predict, export and quantize. The result is that folder."""
    folder = Path(output or unused_path(Path("runs", "demo")))
    data = folder / "data"
    config = load_config("demo", [f"data.root={data}", f"train.output_dir={folder}", *overrides])
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} is not empty. Name a new folder with --output.")
    log.info("Drawing a dataset of circles, squares and triangles in %s.", data)
    write_shapes(data, train=1000, val=100)
    result = train(config)

    predictor, val = load(result.best), open_dataset(DataConfig(root=str(data))).split("val")
    pictures = folder / "pictures"
    make_folder(pictures)
    for image in range(_PICTURES):
        enlarged = val.picture(image).resize((_PICTURE_SIDE, _PICTURE_SIDE), Image.Resampling.LANCZOS)
        predictor.predict(enlarged).draw().save(pictures / f"{val.path(image).stem}.png")

    # The pictures have one shape, and a file of one size is written sooner.
    exported = export(result.best, folder / "model.onnx", data=data, keep_aspect=True)
    try:
        quantize(exported, data, folder / "model-int8.onnx")
    except RunError as error:  # a model cut short by the overrides may not bear it, and the rest stands
        log.warning("%s", error)
    log.info("Pictures of the detections are in %s. To train on your own images:", pictures)
    log.info("  %s", command("detr", "train", "auto", "data.root=YOUR_DATASET"))
    return folder
