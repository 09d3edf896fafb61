"""One pose in every format, and what a mirror does to it."""

import numpy as np
import pytest

import detr
from detr.inference.predictor import Predictor
from detr.tasks.keypoints import Keypoints
from detr.tasks.keypoints.skeleton import Skeleton
from detr.weights.transfer import transfer
from tests.data.files import picture, write
from tests.tasks.bars import opened, shapes
from tests.tiny import lively_model

NAMES = ["nose", "left_eye", "right_eye"]
POSE = [50, 30, 2, 70, 40, 1, 0, 0, 0]  # visible, hidden and unlabelled
SEEN = [50, 30, 2, 70, 40, 2, 0, 0, 0]  # in a format without flags
BY_NAME = [70, 40, 2, 50, 30, 2]  # where the points are drawn one by one, in no order
BOX, ROW = [40, 20, 60, 40], "0 0.35 0.4 0.3 0.4"
SVG = (
    '&lt;line data-type="edge" data-node-from="1" data-node-to="2"&gt;&lt;/line&gt;'
    '&lt;circle data-node-id="1" data-label-name="nose"/&gt;&lt;circle data-node-id="2" data-label-name="left_eye"/&gt;'
)


FACE = {"id": 1, "name": "face", "keypoints": NAMES, "skeleton": [[1, 2]]}


def coco(*entries, categories=(FACE,)):
    usual = {"image_id": 1, "category_id": 1, "bbox": BOX, "area": 2400}
    return {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 200, "height": 100}],
        "categories": categories,
        "annotations": [usual | {"id": number} | entry for number, entry in enumerate(entries)],
    }


def cvat(box):
    return (
        f"<annotations><meta><label><name>face</name><type>skeleton</type><svg>{SVG}</svg></label>"
        "<label><name>nose</name><type>points</type><parent>face</parent></label></meta>"
        f'<image name="a.jpg" width="200" height="100">{box}<skeleton label="face" group_id="1">'
        '<points label="nose" occluded="0" outside="0" points="50,30"/>'
        '<points label="left_eye" occluded="1" outside="0" points="70,40"/>'
        '<points label="right_eye" occluded="0" outside="1" points="90,50"/></skeleton></image></annotations>'
    )


def yaml(size):
    return f"train: .\nnames: [face]\nkpt_shape: [3, {size}]\nkpt_names:\n  0: {NAMES}"


FORMATS = {
    "coco": ({"train.json": coco({"keypoints": POSE})}, POSE),
    "yolo": ({"a.txt": f"{ROW} 0.25 0.3 2 0.35 0.4 1 0.5 0.5 0", "data.yaml": yaml(3)}, POSE),
    "yolo's pairs": ({"a.txt": f"{ROW} 0.25 0.3 0.35 0.4 0 0", "data.yaml": yaml(2)}, SEEN),
    "a model's": ({"a.txt": f"{ROW} 0.25 0.3 0.98 0.35 0.4 0.7 0.5 0.5 0.1", "data.yaml": yaml(3)}, SEEN),
    "undescribed": ({"a.txt": f"{ROW} 0.25 0.3 2 0.35 0.4 1 0 0 0", "classes.txt": "face"}, POSE),
    "cvat": (
        {"annotations.xml": cvat('<box label="face" group_id="1" xtl="40" ytl="20" xbr="100" ybr="60"/>')},
        POSE,
    ),
    "ndjson": (
        {
            "a.ndjson": '{"type": "dataset", "task": "pose", "class_names": {"0": "face"}, "kpt_shape": [3, 3]}\n'
            '{"file": "a.jpg", "annotations": {"pose":'
            "[[0, 0.35, 0.4, 0.3, 0.4, 0.25, 0.3, 2, 0.35, 0.4, 1, 0, 0, 0]]}}"
        },
        POSE,
    ),
    "labelme": (
        {
            "a.json": {
                "imagePath": "a.jpg",
                "shapes": [
                    {"label": "nose", "shape_type": "point", "points": [[50, 30]], "group_id": 1},
                    {
                        "label": "face",
                        "shape_type": "rectangle",
                        "points": [[40, 20], [100, 60]],
                        "group_id": 1,
                    },
                    {"label": "left_eye", "shape_type": "point", "points": [[70, 40]], "group_id": 1},
                ],
            }
        },
        BY_NAME,
    ),
}


def dataset(root, files):
    picture(root / "a.jpg", (200, 100))
    for name, content in files.items():
        write(root / name, content)
    return root


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_points(tmp_path, name):
    files, expected = FORMATS[name]
    found = opened(dataset(tmp_path, files))
    objects = found.splits["train"].annotations
    assert found.classes.names == ("face",) and not found.problems
    assert objects.boxes[0] == pytest.approx(BOX) and objects.by_task["keypoints"].lists() == [
        pytest.approx(expected)
    ]
    (skeleton,) = objects.by_task["keypoints"].skeletons
    others = {"undescribed": list("012"), "ndjson": list("012"), "labelme": ["left_eye", "nose"]}
    assert list(skeleton.names) == others.get(name, NAMES)
    assert skeleton.links == (((0, 1),) if name in ("coco", "cvat") else ())


@pytest.mark.parametrize(
    "files", [{"annotations.xml": cvat("")}, {"train.json": coco({"keypoints": POSE, "bbox": []})}]
)
def test_points_without_a_box_get_one(tmp_path, files):
    assert opened(dataset(tmp_path, files)).splits["train"].boxes.tolist() == [[49, 29, 22, 12]]


def two_kinds(root):
    categories = [
        {"id": 1, "name": "face", "keypoints": NAMES},
        {"id": 2, "name": "pin", "keypoints": ["tip"]},
    ]
    entries = {"keypoints": POSE}, {"category_id": 2, "keypoints": [45, 25, 2]}, {"category_id": 3}
    return dataset(root, {"train.json": coco(*entries, categories=[*categories, {"id": 3, "name": "plain"}])})


@pytest.mark.parametrize("form", ["coco", "yolo", "label_studio"])
def test_writers_keep_the_points_of_each_class(tmp_path, form):
    poses = shapes(detr.convert_data(two_kinds(tmp_path / "in"), tmp_path / "out", format=form), "keypoints")
    face, names = (BY_NAME, ["left_eye", "nose"]) if form == "label_studio" else (POSE, NAMES)
    assert poses.lists() == [pytest.approx(face), pytest.approx([45, 25, 2]), []]
    assert [list(poses.skeletons[kind].names) for kind in poses.kinds] == [
        names,
        ["tip"],
        [],
    ]


def test_joined_datasets_share_points_by_name(tmp_path):
    turned = [{"id": 1, "name": "face", "keypoints": ["chin", "nose"]}]
    other = dataset(
        tmp_path / "b", {"train.json": coco({"keypoints": [60, 55, 2, 51, 31, 2]}, categories=turned)}
    )
    picture(other / "a.jpg", (200, 100), quality=20)
    joined = detr.convert_data([two_kinds(tmp_path / "a"), other], tmp_path / "out", {"data.hold_out": 0})
    rows = shapes(joined, "keypoints").lists()
    assert (rows[0], rows[3]) == ([*POSE, 0, 0, 0], [51, 31, 2, *[0] * 6, 60, 55, 2])


def test_unusable_points_leave_their_box(tmp_path):
    entries = [{"keypoints": own} for own in (POSE[:6], ["x", 1, 2], [9000, *POSE[1:]], [0] * 9, POSE)]
    found = opened(dataset(tmp_path, {"train.json": coco(*entries)}))
    assert found.splits["train"].labelled("keypoints").tolist() == [False] * 4 + [True]
    assert [problem.kind for problem in found.problems] == ["bad_keypoint"] * 3


def test_cocos_own_folder_gives_its_persons_to_those_who_ask(tmp_path):
    files = {
        "instances_train2017.json": coco({}, {}),
        "person_keypoints_train2017.json": coco({"keypoints": POSE}),
    }
    dataset(tmp_path / "train2017", {f"../annotations/{name}": content for name, content in files.items()})
    assert detr.check_data(tmp_path)["splits"]["train"]["boxes"] == 2
    assert detr.check_data(tmp_path, {"model.keypoints": True})["splits"]["train"]["keypoints"] == 1


@pytest.mark.parametrize(
    ("names", "flip_idx", "expected"),
    [
        (NAMES, (), [0, 2, 1]),
        (NAMES, (0, 1, 2), [0, 2, 1]),
        (["L_Paw", "tail", "R_Paw", "topLeft", "topRight", "左眼", "右眼"], (), [2, 1, 0, 4, 3, 6, 5]),
        (3, (0, 2, 1), [0, 2, 1]),
        (1, (), [0]),
        (3, (), None),
        (3, (0, 1, 2), None),
        (3, (1, 2, 0), None),
        (3, (0, 2), None),
        (3, (0, 2, 7), None),
        (NAMES, (1, 0, 2), None),
        (["nose", "left_eye"], (), None),
        (["corner1", "corner2", "leftover"], (), None),
    ],
)
def test_a_mirror_needs_to_know_which_points_it_swaps(names, flip_idx, expected):
    assert Skeleton.of(names, flip_idx=flip_idx).mirror() == expected


def test_a_mirror_swaps_the_flags_with_the_points(tmp_path):
    mirrored = shapes(two_kinds(tmp_path), "keypoints").moved((-1, 1), (200, 0))
    assert mirrored.lists() == [[150, 30, 2, 0, 0, 0, 130, 40, 1], [155, 25, 2], []]
    assert np.array_equal(mirrored.clipped((100, 140)).targets(None, (100, 140))[0, :, 2], [0, 0, 1])


def test_all_splits_have_the_points_that_any_has(tmp_path):
    other = {"id": 1, "name": "face", "keypoints": ["paw", "nose"]}
    files = {
        "train.json": coco({"keypoints": POSE}),
        "val.json": coco({"keypoints": [5, 6, 2, 7, 8, 2]}, categories=[other]),
    }
    splits = opened(dataset(tmp_path, files)).splits
    assert [splits[name].annotations.by_task["keypoints"].lists() for name in ("train", "val")] == [
        [[*POSE, 0, 0, 0]],
        [[7, 8, 2, *[0] * 6, 5, 6, 2]],
    ]


def test_fine_tuning_carries_points_over_by_name():
    source, target = (
        lively_model("auto", {"model.keypoints": True, "model.skeletons": [{"names": list(names)}] * 3})
        for names in ("ab", "cba")
    )
    transfer(source, target)
    old, new = (
        Predictor(each).predict(np.random.default_rng(0).random((64, 64, 3)), threshold=0)
        for each in (source, target)
    )
    assert new.keypoints[:, [2, 1]] == pytest.approx(old.keypoints, abs=1e-3)


@pytest.mark.parametrize(
    ("degrees", "turns"), [(range(0, 360, 9), True), ([0, 180] * 20, False), ([0, 120, 240], False)]
)
def test_samples_are_turned_only_if_the_objects_lie_in_all_directions(tmp_path, degrees, turns):
    ends = 9 * np.exp(1j * np.radians(degrees))
    entries = ({"keypoints": [70, 40, 2, 70 + end.real, 40 + end.imag, 2, 0, 0, 0]} for end in ends)
    train = opened(dataset(tmp_path, {"train.json": coco(*entries)})).splits["train"]
    assert Keypoints().augmentation(train)[0] == ({"data.rotation": 180} if turns else {})
