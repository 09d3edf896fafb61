import shutil
from dataclasses import fields

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import save_file

import detr
from detr.inference.predictor import Predictor
from detr.losses import Criterion
from detr.losses.criterion import total_loss
from detr.structures.batch import Batch, Targets
from detr.structures.matched import Matches
from detr.tasks import SHAPE_TASKS
from detr.tasks.masks.heads import MaskFactors
from detr.tasks.masks.losses import sample_masks
from detr.weights.sources import load_model
from tests.tiny import REAL_TIME, lively_model, random_batch, tiny_model
from tests.weights.test_realtime_imports import SMALL, Ranking, drawn_pictures
from tests.weights.transformers_models import saved_model

MASKS = {"model.masks": True}


def losses_of(model, batch):
    losses = Criterion(model.config.loss)(model.module.train()(batch), batch.targets)
    total_loss(losses).backward()
    return losses


@pytest.mark.parametrize("name", ["relation_detr", "deformable_detr", "auto", *REAL_TIME])
def test_every_deformable_family_trains_its_mask_head_on_a_crowded_image(name):
    model, batch = tiny_model(name=name, overrides=MASKS), random_batch((500, 0))
    batch.targets = [each.with_made_up_shapes(SHAPE_TASKS) for each in batch.targets]
    terms = losses_of(model, batch)["decoder"]
    assert all(0 < terms[term][-1] < 10 and not terms[term][:-1].any() for term in ("mask", "dice"))
    assert all(parameter.grad.abs().sum() > 0 for parameter in model.module.mask_head.parameters())


@pytest.mark.parametrize("counts", [(3, 1), (0, 0)])
def test_objects_without_outlines_teach_no_mask_and_leave_no_parameter_unused(counts):
    model, batch = tiny_model(name="auto", overrides=MASKS), random_batch(counts)
    batch.targets = [
        each.with_made_up_shapes(SHAPE_TASKS).map_shapes(torch.logical_not) for each in batch.targets
    ]
    losses_of(model, batch)
    assert not any(parameter.grad.any() for parameter in model.module.mask_head.parameters())


def test_an_object_that_fills_the_image_is_inside_up_to_the_border():
    factors = MaskFactors(torch.ones(1, 1, 1), torch.ones(1, 1, 4, 4), torch.ones(1, 2), in_box=True)
    first = torch.zeros(1, dtype=torch.int64)
    targets = Targets(torch.tensor([[0.5, 0.5, 1, 1]]), first).with_made_up_shapes(SHAPE_TASKS)
    matches = Matches(**{field.name: first for field in fields(Matches)[1:]})
    assert sample_masks(factors, matches, targets).truth.min() == pytest.approx(1)


def test_the_original_detr_names_a_config_that_has_masks():
    with pytest.raises(detr.InputError, match=r"mask.*`auto`"):
        tiny_model(name="detr", overrides=MASKS)


def test_a_mask_is_the_upsampled_product_inside_its_box():
    model, picture = lively_model("deformable_detr", MASKS), drawn_pictures()[0].resize((84, 64))
    predictor = Predictor(model)
    found = predictor.predict(picture, threshold=0)
    decoded = predictor.backend.run([torch.tensor(np.array(picture)).permute(2, 0, 1)], 0)
    logits = torch.tensor(np.einsum("kc,cyx->kyx", *(x[0] for x in decoded.further.values())))
    expected = F.interpolate(logits[None], scale_factor=4, mode="bilinear")[0, :, :64, :84].numpy() > 0
    x, y, (left, top, right, bottom) = (
        np.arange(84) + 0.5,
        np.arange(64)[:, None] + 0.5,
        found.boxes.T[..., None, None],
    )
    expected &= (left <= x) & (x < right) & (top <= y) & (y < bottom)
    assert expected.sum() > 100 and (found.masks != expected).sum() <= 2
    assert found[:0].masks.shape == (0, 64, 84) and (found[1].masks == found.masks[1]).all()
    assert Predictor(lively_model("detr")).predict(picture).masks is None


def test_rf_detr_for_instance_segmentation_matches_transformers(tmp_path):
    folder, picture = tmp_path / "saved", drawn_pictures()[0]
    theirs, processor = saved_model("rf_detr_seg", folder, drawn_pictures(), **SMALL)
    images, ranking, module = (
        processor(picture, return_tensors="pt")["pixel_values"],
        Ranking(),
        load_model(folder).module,
    )
    with ranking.once():
        expected = theirs(images)
    with ranking.once():
        outputs = module(Batch(images, torch.tensor([images.shape[2:]]))).decoder
    logits = torch.einsum(
        "bqc,bcyx->bqyx", outputs.by_task["masks"].embeddings, outputs.by_task["masks"].features
    )
    assert expected.pred_masks.std() > 1
    torch.testing.assert_close(logits, expected.pred_masks, atol=1e-3, rtol=0)
    torch.testing.assert_close(outputs.logits[-1], expected.logits, atol=1e-3, rtol=0)

    with ranking.once():
        best = detr.load(folder).predict(picture, threshold=0)[0]
    own = expected.pred_masks[:, expected.logits[0].amax(1).argmax(), None]
    assert (
        best.masks == (F.interpolate(own, picture.size[::-1], mode="bilinear")[0] > 0).numpy()
    ).mean() > 0.999

    shutil.copy(folder / "config.json", tmp_path)  # a Trainer's checkpoint has other names
    save_file({name: x.clone() for name, x in theirs.state_dict().items()}, tmp_path / "model.safetensors")
    torch.testing.assert_close(load_model(tmp_path).module.state_dict(), module.state_dict())
