"""`detr models`, whose figures are stored so that it need not build every model."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from detr.cli import main
from detr.config import read_config
from detr.config.catalogue import PUBLISHED, SIZES, Size
from detr.config.loading import shipped_configs
from detr.models import build_model
from detr.structures.batch import Batch


@pytest.mark.parametrize(
    "name", [name if name.endswith("_n") else pytest.param(name, marks=pytest.mark.slow) for name in SIZES]
)
def test_a_stored_size_is_the_models_own(name):
    config = read_config(name)
    with torch.device("meta"):
        model = build_model(config.model, 80).to("meta").requires_grad_(False).eval()
        sides = config.data.resize_rule().sides
        padded = [side + -side % model.pad_multiple for side in sides]
        batch = Batch(torch.empty(1, 3, *padded), torch.tensor([sides]))
    with FlopCounterMode(display=False) as counter:
        model(batch)
    parameters = sum(each.numel() for each in model.parameters())
    assert SIZES[name] == Size(round(parameters / 1e6, 1), round(counter.get_total_flops() / 1e9))


def test_every_config_and_published_model_is_listed(capsys):
    assert main(["models"]) == 0
    lines = capsys.readouterr().out.replace("|", " ").splitlines()
    rows = {words[0]: words for words in map(str.split, lines) if words}
    assert set(shipped_configs()) - {"auto", "finetune", "demo"} | set(PUBLISHED) <= set(rows)
    assert rows["dfine_n"] == ["dfine_n", "pp_hgnetv2_b0", "640×640", "3.8", "7"]
    assert rows["dfine_s_coco"] == ["dfine_s_coco", "dfine_s", "COCO", "48.5", "Apache-2.0"]
