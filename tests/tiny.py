"""Models small enough to train inside a test."""

import torch

from detr.config import load_config
from detr.models import build_model
from detr.structures.batch import Batch, Targets
from detr.structures.classes import Classes
from detr.structures.preprocessing import Preprocessing
from detr.structures.settings import InferenceSettings
from detr.weights.trained import TrainedModel

TINY = {
    "data.image_size": 64,
    "data.max_size": 128,
    "data.preset": "hflip",
    "data.workers": 0,
    "model.backbone.name": "test_resnet",
    "model.backbone.pretrained": False,
    "model.backbone.freeze_norm": False,
    "model.backbone.frozen_stride": 0,
    "model.backbone.drop_path": 0.0,
    "model.width": 64,
    "model.heads": 4,
    "model.feedforward": 64,
    "model.encoder_layers": 1,
    "model.decoder_layers": 2,
    "model.queries": 12,
    "model.denoising.queries": 6,
    "train.batch_size": 2,
    "train.epochs": 2,
    "train.eval_every": 1,
}
_TINY_AUTO = {
    "data.preset": "crops",
    "model.backbone.context": "test_vit",
    "model.backbone.context_blocks": [1, 2],
    "train.auto": False,
    "train.minutes": None,
}
_TINY_WINDOWS = {
    "model.backbone.name": "test_vit",
    "model.backbone.vit_blocks": [2, 4],
    "model.backbone.vit_patch": 8,
    "model.backbone.vit_positions": 8,
    "model.query_groups": 3,
}
REAL_TIME = ["dfine_s", "rtdetr_v2_r18", "rf_detr_n"]  # one of each family


def tiny_config(name="relation_detr", overrides=None):
    """The shipped config `name` at a tiny size, from random weights."""
    model, values = load_config(name).model, dict(TINY)
    if model.hybrid_queries:
        values["model.hybrid_queries"] = 18
    if model.encoder == "hybrid":
        values |= {"model.hybrid_encoder.branch_width": 16, "model.hybrid_encoder.depth": 1}
        values |= {"model.hybrid_encoder.width": None, "model.hybrid_encoder.feedforward": None}
        values |= {
            "train.warmup_steps": 10,
            "train.lr_batch": None,
            "train.freeze": [],
            "data.plain_epochs": 0,
        }
    if model.backbone.windows:
        values |= _TINY_WINDOWS
    return load_config(name, values | (_TINY_AUTO if name == "auto" else {}) | (overrides or {}))


def tiny_model(classes=("circle", "square", "triangle"), name="relation_detr", overrides=None, seed=0):
    """An untrained model in eval mode. `classes` is a `Classes`, or names to number from 1."""
    if not isinstance(classes, Classes):
        classes = Classes(tuple(classes), tuple(range(1, len(classes) + 1)))
    config = tiny_config(name, overrides)
    torch.manual_seed(seed)
    module = build_model(config.model, len(classes)).eval()
    preprocessing = Preprocessing(config.data.resize_rule(), pad_multiple=module.pad_multiple)
    return TrainedModel(module, config.model, InferenceSettings(classes=classes, preprocessing=preprocessing))


def lively_model(name="relation_detr", overrides=None):
    """Some weights start at zero, which would hide a mistake in what they multiply."""
    model = tiny_model(("circle", "square", "triangle"), name, overrides)
    with torch.no_grad():
        for key, tensor in model.module.state_dict().items():
            if tensor.is_floating_point() and not key.endswith("running_var"):
                tensor += 0.03 * torch.randn_like(tensor)
    return model.with_settings(threshold=0.01, class_thresholds={"square": 0.02})


def random_batch(counts=(3, 1), size=(64, 96), classes=3, seed=0):
    """One image of noise for each count of boxes. All but the first are padded."""
    generator = torch.Generator().manual_seed(seed)
    sizes = torch.tensor([size, *[(size[0] - 9, size[1] - 20)] * (len(counts) - 1)])
    targets = [
        Targets(
            torch.rand(count, 4, generator=generator) * torch.tensor([0.4, 0.4, 0.2, 0.2])
            + torch.tensor([0.3, 0.3, 0.1, 0.1]),
            torch.randint(classes, (count,), generator=generator),
        )
        for count in counts
    ]
    return Batch(torch.randn(len(counts), 3, *size, generator=generator), sizes, targets)


def own_backbone(pretrained):
    """A user's backbone, as `tests.tiny:own_backbone`. The format fixtures are built on it."""
    return _OwnBackbone()


class _OwnBackbone(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = torch.nn.ModuleList(
            torch.nn.Sequential(
                torch.nn.Conv2d(a, 8, stride, stride), torch.nn.BatchNorm2d(8), torch.nn.ReLU()
            )
            for a, stride in ((3, 8), (8, 2), (8, 2))
        )

    def forward(self, x):
        return [x := stage(x) for stage in self.stages]
