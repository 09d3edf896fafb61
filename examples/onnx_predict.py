"""Run an exported detector with only onnxruntime, numpy and Pillow.

python onnx_predict.py model.onnx photo.jpg [THRESHOLD]
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def prepare(picture: Image.Image, steps: dict) -> dict[str, np.ndarray]:
    """The model's inputs, by the preprocessing that its metadata describes."""
    height, width = picture.height, picture.width
    if steps["stretch"]:
        height, width = steps["size"]
    else:
        sides = [steps["short_side"], steps["long_side"]]
        most_height, most_width = steps["size"] or (sides if height <= width else sides[::-1])
        new, old = (
            (most_height, height) if most_height * width <= most_width * height else (most_width, width)
        )
        height, width = max(1, height * new // old), max(1, width * new // old)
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


def main(model: str, photo: str, threshold: str = "0.5") -> None:
    session = onnxruntime.InferenceSession(model)
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["relation_detr"])
    picture = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
    scores, labels, boxes = session.run(None, prepare(picture, metadata["preprocessing"]))
    for score, label, box in zip(scores[0], labels[0], boxes[0].clip(0, 1) * (picture.size * 2), strict=True):
        name = metadata["classes"]["names"][label]
        if name and score >= float(threshold):  # a row with no name is no class
            print(json.dumps({"name": name, "score": round(float(score), 4), "box": box.round(2).tolist()}))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
