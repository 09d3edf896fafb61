"""D-FINE-S and RF-DETR-N, loaded from a .pth file, against numbers from their authors' code."""

import math
import re
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from detr.config import read_config
from detr.losses import Criterion, total_loss
from detr.models import build_model
from detr.structures.batch import Batch, Targets
from detr.weights.importers import realtime, rf_detr
from detr.weights.importers.tensors import new_names
from detr.weights.sources import load_model
from tests.reference import formula

CASES = Path(__file__).parent / "cases"


class Case:
    def __init__(self, name, folder):
        self.name, self.facts = name, formula.load(CASES / f"{name}.json")
        self.arrays, self.tensors = np.load(CASES / f"{name}.npz"), formula.state_dict(self.facts)
        self.imported = load_model(self.saved(folder))

    def saved(self, folder):
        """As the authors' training saves it. D-FINE's holds the weights themselves beside their average."""
        if self.name == "dfine_s":
            stale = {name: x + 1 for name, x in self.tensors.items()}
            content = {"last_epoch": 0, "model": stale, "ema": {"module": self.tensors, "updates": 1}}
        else:
            content = {"model": self.tensors, "args": {"class_names": list("abcde")}}
        torch.save(content, folder / "case.pth")
        return folder / "case.pth"

    def model(self, kernels):
        """The imported model, with the settings that no tensor tells."""
        config = self.imported.config
        denoising = replace(
            config.denoising, label_noise=0, box_noise=0, queries=self.facts["denoising_queries"]
        )
        config = replace(config, kernels=kernels, queries=self.facts["queries"], denoising=denoising)
        module = build_model(config, len(self.imported.classes))
        module.load_state_dict(self.imported.module.state_dict())
        return module

    def batch(self):
        targets = [
            Targets(torch.tensor(t["boxes"]), torch.tensor(t["labels"])) for t in self.facts["targets"]
        ]
        return Batch(
            torch.stack(formula.images(self.facts)), torch.tensor(self.facts["image_sizes"]), targets
        )

    def check(self, key, value):
        np.testing.assert_allclose(value.detach(), self.arrays[key], atol=1e-3, rtol=0, err_msg=key)


@pytest.fixture(scope="module", params=["dfine_s", "rf_detr_n"])
def case(request, tmp_path_factory):
    return Case(request.param, tmp_path_factory.mktemp("case"))


def test_the_importer_finds_the_shipped_config(case):
    shipped = read_config(case.name)
    assert replace(case.imported.config, queries=300) == shipped.model
    assert case.imported.preprocessing.resize == shipped.data.resize_rule()


@pytest.mark.parametrize("kernels", ["reference", "auto"])
@torch.no_grad()
def test_evaluation(case, kernels):
    outputs = case.model(kernels).eval()(case.batch()).decoder
    case.check("eval/logits", outputs.logits[-1])
    case.check("eval/boxes", outputs.boxes[-1])


@pytest.mark.parametrize("kernels", ["reference", "auto"])
def test_training(case, kernels):
    module, batch = case.model(kernels), case.batch()
    predictions = module.train()(batch)
    assert set(predictions.by_name()) == {
        key.split("/")[1] for key in case.arrays if key.startswith("train/")
    }
    for name, outputs in predictions.by_name().items():
        case.check(f"train/{name}/logits", outputs.logits)
        case.check(f"train/{name}/boxes", outputs.boxes)

    losses = Criterion(case.imported.config.loss)(predictions, batch.targets)
    ours, theirs = under_the_authors_names(losses, case.name), case.facts["losses"]
    assert {name: ours.pop(name) for name in theirs} == pytest.approx(theirs, abs=1e-3)
    assert not any(ours.values()), "the authors have no such terms"


@pytest.mark.parametrize("kernels", ["reference", "auto"])
def test_gradients(case, kernels):
    # One unit of D-FINE's decoder is within rounding of its ReLU's kink, and its side moves some gradients by 2%.
    # The machine and its threads decide that side, so other roundings are tried. A fault would show in all.
    for last_bits in range(32):
        batch = case.batch()
        batch.images *= 1 + last_bits * 2**-23
        if not (wrong := wrong_gradients(case, case.model(kernels), batch)):
            break
    assert wrong == {}


def wrong_gradients(case, module, batch):
    """Our norm and the authors', wherever they differ by more than 1%."""
    total_loss(Criterion(case.imported.config.loss)(module.train()(batch), batch.targets)).backward()
    wrong = {}
    gradients = {name: p.grad for name, p in module.named_parameters() if p.requires_grad}
    for pattern, expected in by_our_names(case.facts["gradient_norms"], case.name).items():
        norm = math.hypot(
            *(gradients.pop(n).norm().item() for n in list(gradients) if re.fullmatch(pattern, n))
        )
        if norm != pytest.approx(expected, rel=0.01, abs=1e-4):
            wrong[pattern] = norm, expected
    assert not gradients, "these train here, and not in the authors' code"
    return wrong


def under_the_authors_names(losses, family):
    dfine = family == "dfine_s"
    terms = {"class": "vfl" if dfine else "ce", "l1": "bbox"}
    endings = {
        "decoder": "_aux_{}" if dfine else "_{}",
        "proposals": "_enc_0" if dfine else "_enc",
        "decoder_initial": "_pre",
        "denoising": "_dn_{}",
        "denoising_initial": "_dn_pre",
    }
    return {
        f"loss_{terms.get(term, term)}"
        + ("" if (name, layer) == ("decoder", len(layers) - 1) else endings[name].format(layer)): value
        for name, by_term in losses.items()
        for term, layers in by_term.items()
        for layer, value in enumerate(layers.tolist())
    }


def by_our_names(norms, family):
    """By a pattern of our names, since either side packs some tensors that the other keeps apart."""
    joined = {}
    for name, norm in norms.items():
        pattern = "|".join(new_names(name, realtime.DFINE_RULES if family == "dfine_s" else rf_detr.RULES))
        pattern = re.sub(r"\.attn\.(query|key|value)", ".attn.qkv", pattern)
        pattern = rf"queries.groups.\d+.{pattern}" if pattern in ("content", "deltas") else pattern
        joined[pattern] = math.hypot(joined.get(pattern, 0), norm)
    return joined


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        ({"class_names": list("abcde")}, (*"abcde", "")),
        (Namespace(class_names=list("abcde"), num_classes=5), (*"abcde", "")),
        # As its release 1.3 saves them.
        (Namespace(class_names=list("abcde"), num_classes=6), ("", *"abcde")),
        (Namespace(class_names=None), tuple("012345")),
    ],
)
def test_the_class_names_of_rf_detr(arguments, names, tmp_path):
    torch.save(
        {"model": formula.state_dict(formula.load(CASES / "rf_detr_n.json")), "args": arguments},
        tmp_path / "m.pth",
    )
    assert load_model(tmp_path / "m.pth").classes.names == names
    (tmp_path / "m.pth").unlink()


@pytest.mark.parametrize(
    ("arguments", "antialias"),
    [(Namespace(lr=1e-4), True), (Namespace(aug_config=None), False), ({"aug_config": {}}, False)],
)
def test_an_rf_detr_resizes_as_the_release_that_trained_it(tmp_path, arguments, antialias):
    tensors = formula.state_dict(formula.load(CASES / "rf_detr_n.json"))
    torch.save({"model": tensors, "args": arguments}, tmp_path / "checkpoint.pth")
    assert load_model(tmp_path / "checkpoint.pth").preprocessing.antialias == antialias
