import json
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import detr
from detr.errors import InputError, RunError
from detr.inference.predictor import Predictor
from detr.inference.selection import suppress
from detr.structures.classes import UNUSED, Classes
from detr.structures.detections import Detections
from tests.inference.blocks import BlockFinder, picture
from tests.inference.messages import naming
from tests.tiny import tiny_model

BLOCKS = (("red", 20, 40, 100, 80), ("lime", 200, 100, 300, 200), ("blue", 0, 200, 40, 256))
IMAGE = picture((320, 256), *BLOCKS)
PIXELS = np.array(IMAGE)
CORNERS = [list(block[1:]) for block in BLOCKS]


def predict(images, **options):
    return Predictor(BlockFinder()).predict(images, **options)


@pytest.mark.parametrize(
    "image",
    [
        IMAGE,
        IMAGE.convert("RGBA"),
        PIXELS,
        PIXELS / 255,
        PIXELS.astype(np.float32),
        PIXELS.astype(np.int64),
        PIXELS.astype(np.uint16) * 257,
        PIXELS.transpose(2, 0, 1),
        PIXELS[:, :, ::-1].copy()[:, :, ::-1],
        torch.tensor(PIXELS).permute(2, 0, 1),
        (torch.tensor(PIXELS).permute(2, 0, 1) / 255).bfloat16().requires_grad_(),
    ],
)
def test_every_form_of_an_image_gives_boxes_in_its_pixels(image):
    found = predict(image)
    assert found.boxes.tolist() == CORNERS
    assert (found.names, found.ids.tolist()) == (["red", "lime", "blue"], [10, 20, 30])


def test_a_rotated_photo_is_upright_as_a_path_and_as_an_opened_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    IMAGE.transpose(Image.Transpose.ROTATE_90).save(path := tmp_path / "照片.png", exif=exif)
    with Image.open(path) as opened:
        for found in predict([path, str(path), opened]):
            assert (found.boxes.tolist(), found.draw().size) == (CORNERS, IMAGE.size)
            assert found.draw(opened).size == IMAGE.size


def test_lists_keep_their_order_and_batches_have_one_padded_size():
    backend = BlockFinder()
    images = [picture((128 + 64 * (n % 2), 128), ("red", n, 0, 50, 50)) for n in range(7)]
    results = Predictor(backend).predict(images, batch_size=4)
    assert [round(found.boxes[0, 0]) for found in results] == list(range(7))
    assert all(len(set(batch)) == 1 for batch in backend.batches)
    assert max(map(len, backend.batches)) == 2
    assert predict([]) == []
    assert len(predict(np.stack([PIXELS] * 2))) == 2


def test_a_stream_takes_a_batch_at_a_time_from_a_reused_buffer():
    buffer, taken = np.zeros((128, 128, 3), np.uint8), []

    def camera():
        for left in range(100):
            buffer[:] = np.array(picture((128, 128), ("red", left, 0, 120, 50)))
            taken.append(left)
            yield buffer

    results = Predictor(BlockFinder()).stream(camera(), batch_size=2)
    assert [next(results).boxes[0, 0] for _ in range(2)] == taken == [0, 1]


def test_the_models_thresholds_hold_unless_one_is_given():
    predictor = Predictor(BlockFinder(threshold=0.7, class_thresholds={"blue": 0.2}))
    assert predictor.predict(IMAGE).names == ["red", "blue"]
    assert predictor.predict(IMAGE, threshold=0.5).names == ["red", "lime"]
    assert Predictor(BlockFinder(threshold=None)).predict(IMAGE).names == ["red", "lime"]


def test_classes_are_chosen_by_name_and_unused_rows_are_no_class():
    assert predict(IMAGE, classes=["Blue", "red"]).names == ["red", "blue"]
    assert predict(IMAGE, classes="lime").names == ["lime"]
    assert Predictor(BlockFinder(("red", UNUSED, "blue"))).predict(IMAGE).names == ["red", "blue"]


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        ("absent.jpg", {}, "absent.jpg"),
        (None, {}, "NoneType"),
        (np.zeros((5, 6, 7)), {}, naming((5, 6, 7))),
        (np.zeros((0, 6, 3)), {}, naming((0, 6, 3))),
        (PIXELS / 60 - 2, {}, naming(-2, 2.25, 255)),
        (PIXELS * np.nan, {}, "nan"),
        (IMAGE, {"threshold": 50}, naming("threshold", 50, 0, 1)),
        (IMAGE, {"nms": float("nan")}, naming("NMS", "nan", 0, 1)),
        (IMAGE, {"classes": ["bleu"]}, naming("bleu", "blue", but=["lime"])),
        (IMAGE, {"tile": 8}, naming(8, 32)),
        (IMAGE, {"batch_size": 0}, naming("batch", 0, 1)),
    ],
)
def test_mistakes_are_named(image, options, message):
    with pytest.raises(InputError, match=message):
        predict(image, **options)


def test_detections_can_be_selected_drawn_and_saved():
    found = predict(IMAGE)
    assert repr(found[found.scores > 0.5]) == "Detections(1 red, 1 lime)"
    assert [one.names for one in found] == [["red"], ["lime"], ["blue"]]
    assert json.loads(json.dumps(found.to_list()))[0] == {
        "category_id": 10,
        "name": "red",
        "score": pytest.approx(0.9),
        "bbox": [20, 40, 80, 40],
    }
    assert pickle.loads(pickle.dumps(found)).draw() == found.draw() != IMAGE
    assert found[:0].draw() == IMAGE


@given(seed=st.integers(0, 10**6), iou=st.sampled_from([0.0, 0.3, 0.7]))
def test_nms_equals_torchvisions(seed, iou):
    from torchvision.ops import batched_nms

    random = np.random.default_rng(seed)
    boxes = np.sort(random.uniform(0, 99, (30, 2, 2)), axis=1).reshape(-1, 4)
    scores, labels = np.sort(random.random(30))[::-1].copy(), random.integers(2, size=30)
    kept = batched_nms(*map(torch.tensor, (boxes, scores, labels)), iou)
    found = Detections(boxes, scores, labels, Classes(("a", "b"), (1, 2)))
    assert suppress(found, iou).scores.tolist() == scores[kept.numpy()].reshape(-1).tolist()


def test_a_module_in_training_is_left_as_it_was():
    model = tiny_model()
    expected = Predictor(model).predict(IMAGE, threshold=0)
    model.module.train().backbone.eval()
    modes = [part.training for part in model.module.modules()]
    state = {name: value.clone() for name, value in model.module.state_dict().items()}
    assert np.array_equal(Predictor(model).predict(IMAGE, threshold=0).scores, expected.scores)
    assert [part.training for part in model.module.modules()] == modes
    assert all(torch.equal(value, state[name]) for name, value in model.module.state_dict().items())


@pytest.mark.parametrize("size", [(7350, 150), (20, 20), (1, 1)])
def test_a_loaded_model_takes_any_size_and_keeps_boxes_inside(weights, size):
    found = detr.load(weights).predict(Image.new("L", size, 90), threshold=0)
    assert len(found) == 36
    assert (found.boxes >= 0).all() and (found.boxes <= size * 2).all()


def test_a_diverged_model_is_reported():
    model = tiny_model()
    for parameter in model.module.decoder.parameters():
        parameter.data.fill_(float("nan"))
    with pytest.raises(RunError):
        Predictor(model).predict(IMAGE)


def test_an_unknown_device_is_refused(weights):
    with pytest.raises(InputError, match="cuda:99"):
        detr.load(weights, device="cuda:99")


@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_best_scores(weights):
    on_cpu, on_gpu = (detr.load(weights, device=name).predict(IMAGE, threshold=0) for name in ("cpu", "cuda"))
    assert on_gpu.scores[:5] == pytest.approx(on_cpu.scores[:5], abs=5e-3)
