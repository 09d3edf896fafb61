"""What the reference cases do not notice."""

import math
from copy import deepcopy

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from detr.config import load_config
from detr.losses import Criterion, total_loss
from detr.models import build_model
from detr.models.grid import Grid, unpadded_cells
from detr.models.proposals import Candidates
from detr.ops.boxes import logit
from detr.ops.products import as_on
from detr.structures.batch import Batch
from detr.weights.transfer import transfer
from tests.tiny import REAL_TIME, lively_model, random_batch, tiny_model

VARIANTS = ["relation_detr", "dino_pp", "dab_deformable_pp", "dn_deformable_pp", "deformable_detr", "detr"]


def gradients(model, batch, half=None):
    torch.manual_seed(0)
    with torch.autocast("cpu", half, enabled=half is not None):
        loss = total_loss(Criterion(model.config.loss)(model.module.train()(batch), batch.targets))
    loss.backward()
    return {name: p.grad for name, p in model.module.named_parameters() if p.requires_grad}


def test_the_papers_model_has_the_papers_parameters_and_initial_weights():
    module = build_model(load_config("relation_detr").model, 91)
    norms = [m for m in module.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    frozen_norms = sum(p.numel() for norm in norms for p in norm.parameters())
    assert sum(p.numel() for p in module.parameters()) - frozen_norms == 48_869_312

    weights = module.state_dict()
    for name, tensor in weights.items():
        if "class_head" in name and name.endswith("bias"):
            assert tensor.sigmoid().tolist() == pytest.approx([0.01] * 91)
        elif ("box_head" in name and ".layers.2." in name) or ".weights." in name or "offsets.weight" in name:
            assert not tensor.any(), name
    offsets = weights["decoder.layers.3.cross_attention.offsets.bias"].view(8, 4, 4, 2)
    torch.testing.assert_close(offsets[0, 2], torch.tensor([[1.0, 0], [2, 0], [3, 0], [4, 0]]))
    torch.testing.assert_close(offsets[3, 0, 2], torch.tensor([-3.0, 3]))
    for name, fans in [
        ("encoder.layers.0.feedforward.layers.0.weight", 256 + 2048),
        ("decoder.layers.0.self_attention.key.weight", 256 + 3 * 256),
        ("neck.levels.0.0.weight", 512 + 256),
    ]:
        assert weights[name].abs().max() == pytest.approx(math.sqrt(6 / fans), rel=0.01)
    assert weights["queries.contents.0"].std() == pytest.approx(1, abs=0.02)


def test_logit_is_clamped():
    edge = math.log(1000)
    assert logit(torch.tensor([-1, 0, 0.5, 1, 2])).tolist() == pytest.approx([-edge, -edge, 0, edge, edge])


def test_an_anchor_is_valid_strictly_between_a_hundredth_and_99():
    batch = Batch(torch.zeros(1, 3, 8, 1600), torch.tensor([[8, 1200]]))
    grid = Grid.of(batch, [torch.zeros(1, 1, 1, 200)] * 6)
    valid = Candidates.of(torch.ones(1, 1200, 4), grid).valid.view(6, 200)
    # 150 unpadded cells: the centres 1.5/150 and 148.5/150 are on the limits, and level 5's side is 1.6.
    assert valid[:5, 2:148].all() and not valid[:5, 0].any() and not valid[:5, 149:].any()
    assert not valid[5].any()


@given(st.integers(1, 200), st.integers(1, 200), st.sampled_from([8, 16, 32, 64]))
def test_a_levels_mask_is_the_images_mask_resized(height, width, stride):
    mask = torch.zeros(1, 1, 224, 288)
    mask[..., :height, :width] = 1
    shape = -(-224 // stride), -(-288 // stride)
    assert unpadded_cells(Batch(mask, torch.tensor([[height, width]])), shape).equal(
        F.interpolate(mask, shape)[0]
    )


@pytest.mark.parametrize("name", [*VARIANTS, "auto", *REAL_TIME])
@pytest.mark.parametrize("counts", [(0, 0), (2, 0)])
def test_every_parameter_gets_a_finite_gradient_without_boxes_too(name, counts):
    found = gradients(tiny_model(name=name), random_batch(counts))
    assert [key for key, gradient in found.items() if gradient is None or not gradient.isfinite().all()] == []


@pytest.mark.parametrize("name", [*VARIANTS, "auto", *REAL_TIME])
def test_under_autocast_every_parameter_learns_that_does_in_float32(name):
    single, half = (gradients(lively_model(name), random_batch(), dtype) for dtype in (None, torch.bfloat16))
    learning = [key for key, gradient in single.items() if gradient.abs().max() > 1e-5]
    assert len(learning) > 0.8 * len(single)
    assert [key for key in learning if half[key] is None or not half[key].any()] == []


@pytest.mark.parametrize("name", VARIANTS[:5])
def test_the_relation_bias_is_a_switch_on_every_deformable_variant(name):
    on, off = (tiny_model(name=name, overrides={"model.relation": value}).module for value in (True, False))
    assert sorted(off.load_state_dict(on.state_dict(), strict=False).unexpected_keys) == [
        "decoder.relation.projection.bias",
        "decoder.relation.projection.weight",
    ]
    with_bias, without = (module(random_batch()).decoder.logits for module in (on, off))
    assert with_bias[0].equal(without[0]) and not with_bias[1].allclose(without[1])


@pytest.mark.parametrize("name", REAL_TIME)
def test_a_relation_bias_added_to_a_trained_model_changes_nothing_until_it_learns(name):
    source, target = lively_model(name), tiny_model(name=name, overrides={"model.relation": True})
    transfer(source, target)
    with_bias, without = (model.module(random_batch()).decoder for model in (target, source))
    torch.testing.assert_close((with_bias.logits, with_bias.boxes), (without.logits, without.boxes))
    assert gradients(target, random_batch())["decoder.relation.projection.weight"].any()


@pytest.mark.parametrize("name", REAL_TIME)
def test_a_real_time_model_may_have_fewer_tokens_than_queries(name):
    model = tiny_model(name=name, overrides={"model.queries": 100})
    assert all(
        gradient.isfinite().all() for gradient in gradients(model, random_batch((2, 1), (32, 64))).values()
    )


@pytest.mark.parametrize("name", ["relation_detr", "dab_deformable_pp", "deformable_detr"])
def test_an_image_may_have_fewer_tokens_than_queries(name):
    model = tiny_model(name=name, overrides={"model.queries": 100})
    batch = random_batch((2,), (32, 64))
    assert all(gradient.isfinite().all() for gradient in gradients(model, batch).values())
    scores = model.module.decode(model.module.eval()(batch)).scores
    assert scores.shape == (1, (32 + 8 + 2 + 1) * 3)


@pytest.mark.parametrize("look_forward_twice", [True, False])
@pytest.mark.parametrize("asked", [True, False, None])
def test_the_decoders_norm_is_a_key_of_its_own(look_forward_twice, asked):
    keys = {"model.look_forward_twice": look_forward_twice, "model.decoder_norm": asked}
    has_norm = "decoder.norm.weight" in tiny_model(overrides=keys).module.state_dict()
    assert has_norm == (look_forward_twice if asked is None else asked)


@pytest.mark.parametrize("name", ["relation_detr", "detr", "auto", *REAL_TIME])
def test_recomputing_activations_changes_no_gradient(name):
    plain = tiny_model(name=name)
    recomputing = deepcopy(plain)
    recomputing.module.recompute_activations()
    torch.testing.assert_close(gradients(recomputing, random_batch()), gradients(plain, random_batch()))


@pytest.mark.parametrize("name", ["relation_detr", "detr", "auto", *REAL_TIME])
def test_the_operators_of_a_gpu_give_the_same_gradients(name):
    on_cpu = gradients(lively_model(name), random_batch())
    with as_on("cuda"):
        torch.testing.assert_close(
            gradients(lively_model(name), random_batch()), on_cpu, atol=1e-3, rtol=1e-3
        )


def test_a_frozen_layer_follows_weights_that_are_loaded_after_a_step():
    keys = {"model.backbone.freeze_norm": True, "model.backbone.frozen_stride": 8}
    used, other = tiny_model(overrides=keys), lively_model(overrides=keys)
    with torch.inference_mode():
        used.module(random_batch())
    gradients(used, random_batch())
    used.module.zero_grad()
    used.module.load_state_dict(other.module.state_dict())
    torch.testing.assert_close(gradients(used, random_batch()), gradients(other, random_batch()))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("name", ["relation_detr", "dn_deformable_pp", "deformable_detr", "detr", *REAL_TIME])
def test_geometry_and_losses_stay_in_float32_under_autocast(name, dtype, monkeypatch):
    from detr.models import deformable_attention
    from detr.models.decoders import layer

    seen = {}

    def watch(module, function, describe):
        original = getattr(module, function)

        def watched(*arguments):
            result = original(*arguments)
            seen.setdefault(function, set()).add(describe(arguments, result))
            return result

        monkeypatch.setattr(module, function, watched)

    watch(deformable_attention, "deformable_attention", lambda a, _: (a[0].dtype, a[2].dtype, a[3].dtype))
    watch(layer, "relation_bias", lambda a, result: (a[0].dtype, a[1].dtype, result.dtype))
    model, batch = tiny_model(name=name), random_batch()
    with torch.autocast("cpu", dtype):
        predictions = model.module.train()(batch)
        losses = Criterion(model.config.loss)(predictions, batch.targets)

    single = torch.float32
    if name != "detr":
        assert seen["deformable_attention"] == {(dtype, single, single)}
    if model.config.relation:
        assert seen["relation_bias"] == {(single, single, single)}
    for key, terms in losses.items():
        guesses, terms = predictions.by_name()[key], torch.stack(list(terms.values()))
        assert terms.dtype == guesses.boxes.dtype == guesses.logits.dtype == single
        assert terms.isfinite().all()
        assert not guesses.boxes.equal(guesses.boxes.to(dtype).float())


def test_doubt_lowers_the_score_of_a_box_by_the_spread_of_its_edges():
    batch = random_batch()

    def logits(doubt, sharpness):
        module = tiny_model(name="auto", overrides={"model.edge_doubt": doubt}).module
        with torch.no_grad():
            module.edge_search.prior.mul_(sharpness)
            return module(batch).decoder.logits

    # The prior is a bell with a deviation of 0.15, which the search's reach cuts a little.
    share = (logits(10, 1) - 0.8).sigmoid() / logits(0, 1).sigmoid()
    assert -share.log().median() / 10 == pytest.approx(0.145, abs=0.015)
    assert (logits(10, 9) > logits(10, 1)).all()
