"""An object that could not be read is never taught as background, in any format."""

import json

import pytest

import detr
from tests.data.files import (
    CLEAN,
    coco_document,
    content,
    kinds,
    load,
    voc_text,
    write,
    write_coco,
    write_yolo,
    yolo_text,
)
from tests.data.formats.test_labelling_tools import FORMATS, cvat, dataset, labelme, metadata, table, tasks


def spoilt_files(name, image):
    """The clean labels, with a dog that gives no box on the image a, or on a further image c."""
    own = image == "a"
    if name == "coco":
        document = coco_document()
        document["images"] += [{"id": 3, "file_name": "c.jpg"}] * (not own)
        document["annotations"].append(
            {"image_id": 1 if own else 3, "category_id": 2, "bbox": [1, 2, "x", 4]}
        )
        return {"train.json": document}
    if name == "yolo":
        files = {"classes.txt": "cat\ndog"} | {f"{each}.txt": yolo_text(each) for each in CLEAN}
        return files | {f"{image}.txt": yolo_text("a") * own + "1 0.5 nan 0.1 0.1"}
    if name == "voc":
        start = voc_text("a").removesuffix("</annotation>\n") if own else "<annotation>"
        spoilt = f"{start}<object><name>dog</name><point/></object></annotation>"
        return {f"{each}.xml": voc_text(each) for each in CLEAN} | {f"{image}.xml": spoilt}
    if name == "labelme":
        line = {"label": "dog", "points": [[1, 1], [9, 9]], "shape_type": "line"}
        return FORMATS[name] | {f"{image}.json": labelme("a", [*labelme("a")["shapes"] * own, line])}
    if name == "cvat":
        line = '<polyline label="dog" points="1,1;9,9"/></image>'
        return {
            "a.xml": cvat().replace("</image>", line if own else f'</image><image name="c.jpg">{line}', 1)
        }
    if name == "label_studio":
        export = tasks() + [{"data": {"image": "c.jpg"}, "annotations": [{"result": []}]}] * (not own)
        export[0 if own else 2]["annotations"][0]["result"].append(
            {"value": {"x": 1, "y": 1, "keypointlabels": ["dog"]}}
        )
        return {"project.json": export}
    if name == "csv":
        return {"boxes.csv": table() + f"{image}.jpg,dog,,,,\n"}
    row = {"file_name": f"{image}.jpg", "objects": {"bbox": [[1, 2]], "categories": ["dog"]}}
    return {"metadata.jsonl": metadata() + json.dumps(row)}


@pytest.mark.parametrize("name", ["coco", "yolo", "voc", *FORMATS])
def test_an_image_that_loses_its_only_object_is_left_out(tmp_path, name):
    dataset(tmp_path, spoilt_files(name, "c") | {"c.jpg": b""})
    write(tmp_path / "c.jpg", (tmp_path / "a.jpg").read_bytes())
    found = load(tmp_path)
    assert (content(found.splits["train"]), found.splits["train"].unlabelled) == (CLEAN, None)
    assert "emptied_image" in kinds(found)


@pytest.mark.parametrize("name", ["coco", "yolo", "voc", *FORMATS])
def test_beside_other_objects_its_class_is_not_taught_as_absent(tmp_path, name):
    split = load(dataset(tmp_path, spoilt_files(name, "a"))).splits["train"]
    assert (content(split), split.unlabelled.tolist()) == (CLEAN, [[False, True], [False, False]])


@pytest.mark.parametrize("change", [{"bbox": [9, 9, 0, 5]}, {"bbox": [90, 9, 5, 5]}, {"category_id": 9}])
def test_results_may_name_an_image_that_lost_its_objects(tmp_path, change):
    document = coco_document()
    results = write(
        tmp_path / "found.json", [each | {"score": each["id"] / 9} for each in document["annotations"]]
    )
    document["annotations"][2] |= change
    path = write_coco(tmp_path / "pets", document)
    assert content(load(path).splits["train"]) == {"a": CLEAN["a"]}
    assert detr.evaluate(results=results, data=path)["AP"] == pytest.approx(1)


def test_a_box_without_a_class_could_be_of_any(tmp_path):
    split = load(dataset(tmp_path, {"boxes.csv": table() + "b.jpg,,1,1,9,9\n"})).splits["train"]
    assert split.unlabelled.tolist() == [[False, False], [True, True]]


def test_a_word_for_an_empty_image_is_no_lost_box(tmp_path):
    found = load(
        dataset(tmp_path, {"boxes.csv": "image,class,x1,y1,x2,y2\na.jpg,cat,1,1,9,9\nb.jpg,none,,,,"})
    )
    assert (content(found.splits["train"])["b"], found.problems) == ([], [])


def test_a_box_that_is_given_twice_counts_once(tmp_path):
    write_yolo(tmp_path, lambda text: text * 2)
    write(tmp_path / "classes.txt", "cat\ndog\n")
    dataset = load(tmp_path)
    assert (content(dataset.splits["train"]), kinds(dataset)) == (CLEAN, ["repeated_box"] * 3)
