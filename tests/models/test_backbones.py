import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from detr import InputError
from detr.config import BackboneConfig
from detr.losses import Criterion, total_loss
from detr.models.backbones import build_backbone
from detr.models.backbones.swin import WindowAttention
from tests.inference.messages import naming
from tests.tiny import random_batch, tiny_model


@pytest.mark.parametrize(
    "name",
    [
        "convnext_atto",
        "mobilenetv3_small_050",
        "swin_tiny_patch4_window7_224",
        "test_vit",
        "tests.tiny:own_backbone",
    ],
)
def test_a_backbone_gives_three_strides_and_trains(name):
    settings = {
        "model.backbone.name": name,
        "model.backbone.frozen_stride": 4,
        "model.backbone.freeze_norm": True,
    }
    model, batch = tiny_model(overrides=settings), random_batch()
    backbone = model.module.backbone
    shapes = [tuple(x.shape[1:]) for x in backbone(batch.images)]
    assert shapes == [(c, 64 // s, 96 // s) for c, s in zip(backbone.channels, (8, 16, 32), strict=True)]

    buffers = [buffer.clone() for buffer in backbone.buffers()]
    total_loss(Criterion(model.config.loss)(model.module.train()(batch), batch.targets)).backward()
    assert all(before.equal(after) for before, after in zip(buffers, backbone.buffers(), strict=True))
    trained = [p.grad is not None for p in backbone.body.parameters() if p.ndim > 1]
    assert trained[-1] and trained[0] == (name in ("test_vit", "tests.tiny:own_backbone"))


@pytest.mark.parametrize(("frozen_stride", "trains"), [(0, True), (8, True), (16, False), (32, False)])
def test_a_vit_is_frozen_from_its_own_stride_on_and_its_pyramid_never(frozen_stride, trains):
    backbone = build_backbone(BackboneConfig(name="test_vit", frozen_stride=frozen_stride), False)
    assert {p.requires_grad for p in backbone.body.parameters()} == {trains}
    assert all(p.requires_grad for p in backbone.pyramid.parameters())


@pytest.mark.parametrize(("last_stride", "maps"), [(8, 1), (16, 2)])
@pytest.mark.parametrize("patch", [16, 24])
def test_a_context_joins_the_map_at_stride_16(last_stride, maps, patch):
    config = BackboneConfig(
        name="test_resnet",
        maps=maps,
        last_stride=last_stride,
        context="test_vit",
        context_blocks=[1, 2],
        context_patch=patch,
    )
    backbone = build_backbone(config, False)
    shapes = [tuple(x.shape[1:]) for x in backbone(torch.randn(2, 3, 64, 96))]
    assert backbone.strides == [8, 16]
    assert shapes == [(backbone.channels[0], 8, 12), (backbone.channels[1], 4, 6)]
    assert len(backbone.context.vit.blocks) == 2


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"context": "resnet18"}, naming("model.backbone.context", "resnet18")),
        ({"context_blocks": [7]}, naming("model.backbone.context_blocks", 6)),
        ({"last_stride": None}, naming("model.backbone.last_stride", 8, 16)),
    ],
)
def test_a_context_that_cannot_work_is_explained(keys, message):
    usual = {"maps": 1, "last_stride": 8, "context": "test_vit", "context_blocks": [1]}
    with pytest.raises(InputError, match=message):
        build_backbone(BackboneConfig(name="test_resnet", **usual | keys), False)


def test_each_backbone_brings_its_own_normalisation():
    assert build_backbone(BackboneConfig(name="test_vit"), False).mean == (0.5, 0.5, 0.5)
    assert build_backbone(BackboneConfig(name="resnet18.a1_in1k"), False).mean == (0.485, 0.456, 0.406)


def test_a_resnet_from_a_local_file_gives_timms_maps_with_its_norms_folded(tmp_path):
    original = timm.create_model("resnet18", zero_init_last=False)
    images = torch.randn(2, 3, 64, 64)
    original(images)  # moves the statistics off their defaults
    save_file(original.state_dict(), tmp_path / "weights.safetensors")
    backbone = build_backbone(
        BackboneConfig(name="resnet18", weights=str(tmp_path / "weights.safetensors")), True
    )
    expected = original.eval().forward_intermediates(images, 3, intermediates_only=True)
    torch.testing.assert_close(backbone.train()(images), expected, atol=1e-4, rtol=1e-4)
    trained = {name.split(".")[1] for name, p in backbone.named_parameters() if p.requires_grad}
    assert trained == {"layer2", "layer3", "layer4"}

    other = build_backbone(BackboneConfig(name="resnet18"), False).train()
    other(images)  # what this folds must not outlast the weights
    other.load_state_dict(backbone.state_dict())
    torch.testing.assert_close(other(images), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_dinov2_gives_the_features_of_transformers(tmp_path):
    from transformers import Dinov2Config, Dinov2Model

    original = Dinov2Model(Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)).eval()
    original.save_pretrained(tmp_path)
    config = BackboneConfig(name="facebook/dinov2-small", weights=str(tmp_path / "model.safetensors"))
    backbone, images = build_backbone(config, True).eval(), torch.randn(1, 3, 518, 518)
    with torch.no_grad():
        torch.testing.assert_close(
            backbone.body.forward_features(images), original(images).last_hidden_state, atol=1e-3, rtol=0
        )


@pytest.mark.slow
def test_swin_l_takes_timms_weights(tmp_path):
    original = timm.create_model("swin_large_patch4_window7_224.ms_in22k").eval()
    save_file(original.state_dict(), tmp_path / "swin.safetensors")
    backbone = build_backbone(
        BackboneConfig(name="swin_l", weights=str(tmp_path / "swin.safetensors")), True
    ).eval()
    images = torch.randn(1, 3, 224, 224)  # where neither pads
    with torch.no_grad():
        expected = original.forward_intermediates(images, 3, intermediates_only=True)
        torch.testing.assert_close(backbone(images), expected, atol=1e-3, rtol=0)


def test_weights_that_cannot_be_downloaded_stop_the_run_and_name_the_overrides(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    keys = [f"model.backbone.{key}" for key in ("name", "weights", "pretrained=false")]
    with pytest.raises(InputError, match=naming("resnet18.a1_in1k", *keys)):
        build_backbone(BackboneConfig(name="resnet18.a1_in1k"), True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet5O", r"\bresnet5\d"),
        ("resnet18.nothing", naming("resnet18.nothing", "maps", "dilated")),
        ("hf-hub:timm/resnet18", naming("hf-hub:timm/resnet18", "timm.list_models")),
        ("no_such_module:make", "PYTHONPATH"),
    ],
)
def test_a_wrong_name_is_explained(name, message):
    with pytest.raises(InputError, match=message):
        build_backbone(BackboneConfig(name=name), False)


@given(st.integers(1, 30), st.integers(1, 30), st.sampled_from([0, 3]))
def test_swins_exported_attention_is_torchvisions_at_every_size(height, width, shift):
    torch.manual_seed(0)
    attention, x = WindowAttention(8, [7, 7], [shift, shift], 2).eval(), torch.randn(2, height, width, 8)
    torch.nn.init.normal_(attention.relative_position_bias_table)
    torch.testing.assert_close(attention.for_any_size(x), attention(x))


@pytest.mark.parametrize("name", ["mobilenetv4_conv_small", "mobilenetv3_small_050"])
def test_a_mobilenet_that_is_cut_short_and_folded_gives_timms_maps(name):
    theirs = timm.create_model(name, features_only=True, out_indices=(1, 2, 3)).eval()
    for key, tensor in theirs.state_dict().items():
        if "bn" in key and tensor.is_floating_point():
            tensor.uniform_(0.5, 1)
    ours = build_backbone(BackboneConfig(name=name, last_stride=16, freeze_depthwise=True), pretrained=False)
    ours.body.load_state_dict(theirs.state_dict())
    images = torch.randn(2, 3, 64, 96)
    maps = ours.train()(images)
    torch.testing.assert_close(maps, theirs(images), rtol=1e-4, atol=1e-4)
    sum(x.sum() for x in maps).backward()
    trained = [parameter for parameter in ours.parameters() if parameter.requires_grad]
    assert trained and all(
        parameter.grad is not None and parameter.shape[1:2] != (1,) for parameter in trained
    )
