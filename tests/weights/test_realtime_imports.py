"""D-FINE, RT-DETR and RF-DETR against transformers, from the folders that `save_pretrained` writes."""

import json
import shutil
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file
from torch.overrides import TorchFunctionMode

import detr
from detr.config import read_config
from detr.models import build_model
from detr.structures.batch import Batch
from detr.structures.resize import Fit, ShortSide, Stretch
from detr.weights.file import save_weights
from detr.weights.sources import load_model
from tests.inference.messages import naming, warnings_naming
from tests.weights.transformers_models import NAMES, saved_model

SMALL = {"side": 192, "num_queries": 20}


def drawn_pictures():
    rng = np.random.default_rng(0)
    cells = rng.integers(256, size=(2, 15, 21, 3), dtype=np.uint8)
    return [
        Image.fromarray(each).resize(size) for each, size in zip(cells, [(430, 290), (150, 170)], strict=True)
    ]


class Ranking(TorchFunctionMode):
    """Proposals whose scores differ by rounding may change places, which changes the queries altogether.

    So this notes the first ranking that it sees, and later gives the same, provided that it is right but for ties.
    """

    indices = None

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if func in (torch.topk, torch.Tensor.topk) and args[0].ndim == 2 and self.waiting:
            self.waiting = False
            self.indices = result.indices if self.indices is None else self.indices
            values = args[0].gather(1, self.indices)
            torch.testing.assert_close(values, result.values, atol=2e-4, rtol=0)
            return type(result)((values, self.indices))
        return result

    @contextmanager
    def once(self):
        self.waiting = True
        with self, torch.no_grad():
            yield
        assert not self.waiting


def compare(folder, theirs, processor, pictures):
    """The outputs on its inputs, and our detections against those through its image processor."""
    predictor = detr.load(folder)
    module = load_model(folder).module
    for picture in pictures:
        images, ranking = processor(picture, return_tensors="pt")["pixel_values"], Ranking()
        with ranking.once():
            expected = theirs(images)
        with ranking.once():
            outputs = module(Batch(images, torch.tensor([images.shape[2:]]))).decoder
        assert expected.logits.std(1).mean() > 0.1, "the queries must differ for this to prove anything"
        torch.testing.assert_close(outputs.logits[-1], expected.logits, atol=1e-3, rtol=0)
        torch.testing.assert_close(outputs.boxes[-1], expected.pred_boxes, atol=1e-3, rtol=0)

        with ranking.once():
            found = predictor.predict(picture, threshold=0)
        (wanted,) = processor.post_process_object_detection(expected, 0, [picture.size[::-1]])
        scale = np.array(picture.size * 2)
        ours = np.column_stack([found.scores, found.labels, found.boxes / scale])
        best = np.column_stack(
            [wanted["scores"], wanted["labels"], (wanted["boxes"].numpy() / scale).clip(0, 1)]
        )
        assert np.abs(best[: len(best) // 2, None] - ours).max(2).min(1).max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_every_shipped_size_on_photos(name, tmp_path, shared_data):
    files = sorted((shared_data / "coco_sample" / "val2017").iterdir())[:2]
    photos = [Image.open(file).convert("RGB") for file in files]
    theirs, processor = saved_model(name, tmp_path, photos)
    ours, shipped = load_model(tmp_path), read_config(name)
    assert ours.config == shipped.model
    assert ours.preprocessing.resize == shipped.data.resize_rule()
    compare(tmp_path, theirs, processor, photos)
    shutil.rmtree(tmp_path)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("dfine_s", {"tie_word_embeddings": False}),
        ("rtdetr_r18", {"num_denoising": 0}),
        ("rf_detr_base", {"side": 168, "group_detr": 2}),
    ],
)
def test_small_cases_and_variants(name, settings, tmp_path):
    theirs, processor = saved_model(name, tmp_path, drawn_pictures(), **SMALL | settings)
    compare(tmp_path, theirs, processor, drawn_pictures())


@pytest.fixture(scope="module", params=["dfine_n", "rtdetr_v2_r18", "rf_detr_n"])
def saved(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    return folder, *saved_model(request.param, folder, drawn_pictures(), **SMALL)


def test_the_smallest_of_each_family(saved):
    compare(*saved, drawn_pictures())


def test_tensors_under_the_names_that_transformers_uses_in_memory(saved, tmp_path):
    folder, theirs, _ = saved
    shutil.copy(folder / "config.json", tmp_path)
    save_file({name: x.clone() for name, x in theirs.state_dict().items()}, tmp_path / "model.safetensors")
    torch.testing.assert_close(*(load_model(each).module.state_dict() for each in (tmp_path, folder)))


def test_our_weights_file_predicts_as_the_imported_model(saved, tmp_path):
    save_weights(load_model(saved[0]), tmp_path / "ours.safetensors")
    a, b = (
        detr.load(each).predict(drawn_pictures()[0], threshold=0)
        for each in (saved[0], tmp_path / "ours.safetensors")
    )
    np.testing.assert_array_equal(a.scores, b.scores)


def test_the_relation_changes_nothing_until_it_learns(saved):
    model = load_model(saved[0])
    related = build_model(replace(model.config, relation=True), len(model.classes)).eval()
    added = related.load_state_dict(model.module.state_dict(), strict=False).missing_keys
    assert added == ["decoder.relation.projection.weight", "decoder.relation.projection.bias"]
    batch = Batch(
        saved[2](drawn_pictures(), return_tensors="pt")["pixel_values"], torch.tensor([[192, 192]] * 2)
    )
    before, after = model.module(batch).decoder, related(batch).decoder
    torch.testing.assert_close((before.logits, before.boxes), (after.logits, after.boxes), atol=1e-4, rtol=0)
    after.logits.sum().backward()
    assert related.decoder.relation.projection.weight.grad.abs().max() > 1e-3


@pytest.fixture(scope="module")
def nano(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nano")
    saved_model("dfine_n", folder, drawn_pictures(), num_labels=80, **SMALL)
    return folder


def edited(folder, copy, file, changes):
    shutil.copytree(folder, copy, dirs_exist_ok=True)
    settings = json.loads((folder / file).read_text(encoding="utf-8"))
    (copy / file).write_text(json.dumps(settings | changes), encoding="utf-8")
    return copy


@pytest.mark.parametrize(
    ("changes", "resize", "mean", "std"),
    [
        ({"size": {"height": 96, "width": 160}}, Stretch((96, 160)), 0, 1),
        ({"size": {"max_height": 96, "max_width": 160}}, Fit((96, 160)), 0, 1),
        ({"size": {"shortest_edge": 96, "longest_edge": 160}}, ShortSide(96, 160), 0, 1),
        ({"do_normalize": True}, Stretch((192, 192)), 0.485, 0.229),
        ({"do_normalize": True, "image_mean": 0.5, "image_std": 0.25}, Stretch((192, 192)), 0.5, 0.25),
        ({"do_rescale": False}, Stretch((192, 192)), 0, 1 / 255),
    ],
)
def test_the_image_processor_is_followed(nano, tmp_path, changes, resize, mean, std):
    steps = load_model(edited(nano, tmp_path, "preprocessor_config.json", changes)).preprocessing
    assert (steps.resize, steps.mean[0], steps.std[0]) == (resize, mean, pytest.approx(std))


def test_a_missing_image_processor_is_reported(nano, tmp_path, capsys):
    shutil.copytree(nano, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("preprocessor*"))
    steps = load_model(tmp_path).preprocessing
    assert (steps.resize, steps.mean, steps.std) == (Stretch((640, 640)), (0, 0, 0), (1, 1, 1))
    assert warnings_naming(capsys.readouterr().out, "preprocessor_config.json", "640×640")


@pytest.mark.parametrize(
    ("file", "changes", "message"),
    [
        ("config.json", {"decoder_method": "discrete"}, "decoder_method=discrete"),
        ("config.json", {"eval_idx": 0}, "eval_idx=0"),
        ("config.json", {"decoder_n_points": [6, 5]}, naming("cross_attention.offsets.weight")),
        ("config.json", {"num_queries": "many"}, "model.queries"),
        ("config.json", {"model_type": "rf_detr"}, "rf.detr|RF-DETR"),
        ("preprocessor_config.json", {"size": {"height": 0}}, "preprocessor_config.json"),
        ("preprocessor_config.json", {"do_normalize": True, "image_std": [1, 1]}, "preprocessor_config.json"),
    ],
)
def test_what_would_give_other_outputs_is_refused(nano, tmp_path, file, changes, message):
    with pytest.raises(detr.InputError, match=message):
        load_model(edited(nano, tmp_path, file, changes))


def test_darknets_spellings_of_coco_get_cocos_names_and_ids(nano, tmp_path):
    from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights as Weights

    names = [name for name in Weights.COCO_V1.meta["categories"][1:] if name != "N/A"]
    spelled = [{"tv": "tvmonitor", "couch": "sofa"}.get(name, name) for name in names]
    classes = load_model(
        edited(nano, tmp_path, "config.json", {"id2label": dict(enumerate(spelled))})
    ).classes
    assert classes.names == tuple(names)
    assert (classes.ids[0], classes.ids[names.index("tv")], classes.ids[-1]) == (1, 72, 90)
