"""Every variant, loaded from a .pth file, against numbers from the authors' code."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from detr.config import load_config
from detr.losses import Criterion, total_loss
from detr.models import build_model
from detr.models.grid import Grid
from detr.ops.boxes import to_centres
from detr.structures.batch import Batch, Targets
from detr.weights.importers.relation_detr import RULES
from detr.weights.importers.tensors import new_names
from detr.weights.sources import load_model
from tests.reference import formula

CASES = Path(__file__).parent / "cases"
SHIPPED = {
    "relation_detr_tiny": "relation_detr",
    "relation_detr_r50": "relation_detr",
    "dino_tiny": "dino_pp",
    "dab_detr_tiny": "dab_deformable_pp",
    "dn_detr_tiny": "dn_deformable_pp",
    "deformable_detr_tiny": "deformable_detr",
    "relation_detr_swin_l": "relation_detr_swin_l",
    "relation_detr_focalnet_l": "relation_detr_focalnet_l",
}


class Case:
    def __init__(self, name, folder):
        self.name, self.facts = name, formula.load(CASES / f"{name}.json")
        self.arrays = np.load(CASES / f"{name}.npz")
        tensors = formula.state_dict(self.facts)
        for buffer, shape in self.facts.get("integer_buffers", {}).items():
            tensors[buffer] = torch.zeros(shape, dtype=torch.int64)
        torch.save(tensors, folder / "case.pth")
        self.imported = load_model(folder / "case.pth")
        (folder / "case.pth").unlink()

    def model(self, kernels):
        """The imported model, with the settings that no tensor tells."""
        sizes, config = self.facts["model"], self.imported.config
        denoising = replace(
            config.denoising, label_noise=0, box_noise=0, queries=sizes.get("denoising_queries", 1)
        )
        config = replace(config, kernels=kernels, queries=sizes["queries"], denoising=denoising)
        module = build_model(config, sizes["classes"])
        module.load_state_dict(self.imported.module.state_dict())
        return module, config

    def batch(self):
        sizes = torch.tensor(self.facts["image_sizes"])
        images = torch.zeros(2, 3, *self.imported.preprocessing.padded(*sizes.amax(0).tolist()))
        for canvas, image in zip(images, formula.images(self.facts), strict=True):
            canvas[:, : image.shape[1], : image.shape[2]] = image
        targets = [
            Targets(to_centres(torch.tensor(t["boxes"]) / size.flip(0).repeat(2)), torch.tensor(t["labels"]))
            for t, size in zip(self.facts.get("targets", []), sizes, strict=False)
        ]
        return Batch(images, sizes, targets)

    def check(self, key, value, tolerance=1e-3):
        np.testing.assert_allclose(value.detach(), self.arrays[key], atol=tolerance, rtol=0, err_msg=key)

    def check_auxiliary(self, prefix, predictions, name):
        """The model has these outputs if and only if the authors' has."""
        outputs = predictions.auxiliary.get(name)
        if (self.name, name) == ("deformable_detr_tiny", "proposals"):
            # It proposes at every token, and the case holds only the loss over those.
            assert outputs is not None and "loss_class_enc" in self.facts["losses"]
            return
        assert (outputs is not None) == (f"{prefix}logits" in self.arrays), prefix
        if outputs is not None:
            self.check(f"{prefix}logits", outputs.logits.squeeze(0))
            self.check(f"{prefix}boxes", outputs.boxes.squeeze(0))


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[pytest.mark.slow] if name.endswith("_l") else []) for name in SHIPPED],
)
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp("case"))


def test_the_importer_finds_the_variant_of_the_shipped_config(case):
    found, shipped = case.imported.config, load_config(SHIPPED[case.name]).model
    sizes = case.facts["model"]
    for key in ("width", "heads", "feedforward", "levels", "points", "encoder_layers", "decoder_layers"):
        assert getattr(found, key) == sizes[key]
        setattr(shipped, key, sizes[key])
    if shipped.query_source in ("mixed", "anchors"):
        shipped.queries = sizes["queries"]
    shipped.hybrid_queries = sizes.get("hybrid_queries", 0)
    if sizes["backbone"].startswith("resnet"):
        shipped.backbone.name = sizes["backbone"]
    assert found == shipped


@pytest.mark.parametrize("kernels", ["reference", "auto"])
@torch.no_grad()
def test_evaluation(case, kernels):
    module, _ = case.model(kernels)
    batch = case.batch()
    levels = module.eval().neck(module.backbone(batch.images))
    for number, level in enumerate(levels):
        case.check(f"eval/level{number}", level[:, :8])
    grid = Grid.of(batch, levels)
    memory = module.encoder(levels, grid)[..., :8]
    np.testing.assert_allclose(
        memory[~grid.padding], case.arrays["eval/memory"][~grid.padding.numpy()], atol=1e-3
    )

    predictions = module(batch)
    case.check("eval/logits", predictions.decoder.logits)
    case.check("eval/boxes", predictions.decoder.boxes)
    case.check_auxiliary("eval/proposal_", predictions, "proposals")
    scores, labels, corners = (x[:, :20] for x in module.decode(predictions))
    case.check("eval/detection_scores", scores)
    case.check("eval/detection_labels", labels, 0)
    case.check("eval/detection_boxes", corners * batch.sizes.flip(1).repeat(1, 2)[:, None], 0.05)


@pytest.mark.parametrize("kernels", ["reference", "auto"])
def test_training(case, kernels):
    if "losses" not in case.facts:
        pytest.skip("this case has no training numbers")
    module, config = case.model(kernels)
    batch = case.batch()
    predictions = module.train()(batch)
    sets = [guesses for guesses in (predictions.auxiliary.get("denoising"), predictions.decoder) if guesses]
    case.check("train/logits", torch.cat([guesses.logits for guesses in sets], 2))
    case.check("train/boxes", torch.cat([guesses.boxes for guesses in sets], 2))
    case.check_auxiliary("train/proposal_", predictions, "proposals")
    case.check_auxiliary("train/hybrid_", predictions, "hybrid")
    case.check_auxiliary("train/hybrid_proposal_", predictions, "hybrid_proposals")

    losses = Criterion(config.loss)(predictions, batch.targets)
    assert under_the_authors_names(losses) == pytest.approx(case.facts["losses"], abs=1e-3)

    total_loss(losses).backward()
    gradients = {name: p.grad for name, p in module.named_parameters() if p.requires_grad}
    for name, expected in case.facts["gradient_norms"].items():
        norm = math.hypot(*(gradients.pop(ours).norm().item() for ours in new_names(name, RULES)))
        assert norm == (
            pytest.approx(expected, rel=0.01) if expected > 1e-5 else pytest.approx(0, abs=2e-5)
        ), name
    assert not gradients, "these train here, and not in the authors' code"


def under_the_authors_names(losses):
    patterns = {
        "decoder": "{}",
        "proposals": "_enc",
        "denoising": "_dn{}",
        "hybrid": "{}_hybrid",
        "hybrid_proposals": "_enc_hybrid",
    }
    return {
        f"loss_{term.replace('l1', 'bbox')}"
        + patterns[name].format(f"_{layer}" if layer < len(layers) - 1 else ""): value
        for name, terms in losses.items()
        for term, layers in terms.items()
        for layer, value in enumerate(layers.tolist())
    }
