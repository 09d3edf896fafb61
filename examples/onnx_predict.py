"""Run an exported detector with only onnxruntime, numpy and Pillow.

    python onnx_predict.py model.onnx photo.jpg [THRESHOLD]

A file from `detr export --raw` only needs the first branch of `detect`. The rest is for the other forms.
Such a file applies its own thresholds, so THRESHOLD can only raise them.
"""

import json
import sys

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageOps


def to_rgb(image: Image.Image, contrast: str | list[float]) -> Image.Image:
    """8-bit RGB from a photo, or from a grey image of 16 bits or floats. docs/data.md gives the rule."""
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = np.asarray(image)[:, :, 3]
        if contrast == "fixed" or (alpha.max() == 255 and np.isin(alpha, (0, 255)).mean() >= 0.5):
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if not image.mode.startswith(("I", "F")):
        return image.convert("RGB")
    values = np.asarray(image, np.float32)
    valid = np.isfinite(values) & (values > -9999)
    peak = values.max(initial=0, where=valid)
    black, white = (
        0,
        next(top for top in ((1, 255) if image.mode == "F" else ()) + (65535, peak) if peak <= top),
    )
    levels = values[valid] * np.float32(255 / white)
    is_deep = white == 255 or not np.allclose(levels, levels.clip(0).round(), 0, 1e-4)
    if is_deep and isinstance(contrast, list):
        black, white = contrast
    elif is_deep and contrast == "stretch":
        filled = np.where(valid, values, np.median(values[valid]))
        smooth = np.median(sliding_window_view(np.pad(filled, 1, "edge"), (3, 3)), axis=(2, 3))
        low, high = (smooth.min(), smooth.max()) if np.ptp(smooth) else (filled.min(), filled.max())
        if low < high and (high - low <= white / 4 or low < -white / 20):
            black, white = low, high
    levels = (np.where(valid, values, black) - black) * np.float32(255 / (white - black))
    return Image.fromarray(levels.clip(0, 255).round().astype(np.uint8)).convert("RGB")


def fitted(height: int, width: int, most_height: int, most_width: int) -> tuple[int, int]:
    new, old = (most_height, height) if most_height * width <= most_width * height else (most_width, width)
    return max(1, height * new // old), max(1, width * new // old)


def prepare(picture: Image.Image, steps: dict, own_scale: bool = False) -> dict[str, np.ndarray]:
    """The model's inputs, by the preprocessing that its metadata describes."""
    height, width = picture.height, picture.width
    if steps["stretch"]:
        height, width = steps["size"]
    else:
        sides = [steps["short_side"], steps["long_side"]]
        own = fitted(height, width, *(sides if height <= width else sides[::-1]))
        keeps_own = not steps["size"] or (own_scale and np.less_equal(own, steps["size"]).all())
        height, width = own if keeps_own else fitted(height, width, *steps["size"])
    padded = steps["size"] or [side + -side % steps["pad_multiple"] for side in (height, width)]

    if steps.get("antialias", True):
        resized = picture.resize((width, height), Image.Resampling.BILINEAR)
    else:  # an affine transform interpolates between four pixels, however much it shrinks
        scale = (picture.width / width, 0, 0, 0, picture.height / height, 0)
        how = (width, height), Image.Transform.AFFINE, scale, Image.Resampling.BILINEAR
        resized = np.dstack([colour.convert("F").transform(*how) for colour in picture.split()])  # unrounded
    pixels = np.asarray(resized) / 255
    images = np.zeros((1, 3, *padded), np.float32)
    images[0, :, :height, :width] = ((pixels - steps["mean"]) / steps["std"]).transpose(2, 0, 1)
    sizes = np.array([[height, width]], np.int64)
    return {"images": images} if steps["stretch"] else {"images": images, "sizes": sizes}


def distinct(boxes: np.ndarray, labels: np.ndarray, most_iou: float) -> list[int]:
    """NMS: the rows, best first, that overlap no kept row of their class by more than `most_iou`."""
    sides = np.minimum(boxes[:, None, 2:], boxes[:, 2:]) - np.maximum(boxes[:, None, :2], boxes[:, :2])
    shared = sides.clip(0).prod(2)
    areas = shared.diagonal()
    repeats = (shared > most_iou * (areas[:, None] + areas - shared)) & (labels[:, None] == labels)
    kept: list[int] = []
    for row in range(len(boxes)):
        if not repeats[row, kept].any():
            kept.append(row)
    return kept


def detect(session: onnxruntime.InferenceSession, metadata: dict, picture: Image.Image) -> list[np.ndarray]:
    """Boxes in pixels, scores and labels."""
    if metadata.get("raw"):
        return session.run(["boxes", "scores", "labels"], {"image": np.asarray(picture)})
    if metadata.get("tiling") or metadata.get("rotated"):
        sys.exit(
            "This model has tiles or rotated boxes. Export it with --raw, which puts those steps into the file."
        )
    inputs = prepare(picture, metadata["preprocessing"], metadata.get("own_scale", False))
    (scores,), (labels,), (boxes,) = session.run(["scores", "labels", "boxes"], inputs)
    boxes = boxes.clip(0, 1) * (picture.size * 2)
    rows = slice(None) if metadata.get("nms") is None else distinct(boxes, labels, metadata["nms"])
    return [boxes[rows], scores[rows], labels[rows]]


def main(model: str, photo: str, threshold: str | None = None) -> None:
    session = onnxruntime.InferenceSession(model)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["relation_detr"])
    contrast = metadata["preprocessing"].get("contrast", "fixed")
    picture = to_rgb(ImageOps.exif_transpose(Image.open(photo)), contrast)
    usual = 0.5 if metadata["threshold"] is None else metadata["threshold"]
    for box, score, label in zip(*detect(session, metadata, picture), strict=True):
        name = metadata["classes"]["names"][label]
        least = float(threshold) if threshold else metadata["class_thresholds"].get(name, usual)
        if name and score >= least:  # a row with no name is no class
            print(
                json.dumps(
                    {
                        "name": name,
                        "score": round(float(score), 4),
                        "box": box.astype(float).round(2).tolist(),
                    }
                )
            )


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
