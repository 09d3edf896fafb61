import json

import pytest

import detr
from detr.data.synthetic import write_shapes
from detr.weights.file import save_weights
from tests.tiny import tiny_model


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.safetensors"
    save_weights(tiny_model(), path)
    return path


@pytest.fixture(scope="session")
def shapes(tmp_path_factory, weights):
    """Five images labelled with some of the untrained model's own detections, so that its AP is not 0."""
    folder = write_shapes(tmp_path_factory.mktemp("shapes"), train=1, val=5, size=(96, 128))
    file = folder / "annotations" / "instances_val.json"
    labels, predictor = json.loads(file.read_bytes()), detr.load(weights)
    labels["annotations"] = [
        {"image_id": image["id"], "category_id": row["category_id"], "bbox": row["bbox"]}
        for image in labels["images"]
        for row in predictor.predict(folder / "val" / image["file_name"], threshold=0).to_list()[::5]
    ]
    file.write_text(json.dumps(labels), encoding="utf-8")
    return folder
