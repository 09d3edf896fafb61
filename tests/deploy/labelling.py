"""Datasets on which an untrained model scores well."""

import json

import detr
from detr.io.files import write_json


def own_labels(file, shapes, folder):
    """The shapes, labelled with what the model finds, so that an untrained one has AP to lose."""
    predictor = detr.load(file)
    for split in ("train", "val"):
        document = json.loads(
            (shapes / "annotations" / f"instances_{split}.json").read_text(encoding="utf-8")
        )
        document["annotations"] = []
        (folder / split).mkdir(parents=True)
        for image in document["images"]:
            (path := folder / split / image["file_name"]).write_bytes(
                (shapes / split / path.name).read_bytes()
            )
            for row in predictor.predict(path, threshold=0).to_list():
                document["annotations"].append(
                    row | {"image_id": image["id"], "id": len(document["annotations"])}
                )
        write_json(folder / "annotations" / f"instances_{split}.json", document)
    return folder
