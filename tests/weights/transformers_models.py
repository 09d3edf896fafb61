"""transformers' D-FINE, RT-DETR and RF-DETR at the published sizes, with random weights that keep a signal alive."""

import math

import torch

# stem, middle channels, output channels, blocks, layers in a block, learnable affine blocks
_HGNETS = {
    "b0": ([16, 16], [16, 32, 64, 128], [64, 256, 512, 1024], [1, 1, 2, 1], 3, True),
    "b2": ([24, 32], [32, 64, 128, 256], [96, 384, 768, 1536], [1, 1, 3, 1], 4, True),
    "b4": ([32, 48], [48, 96, 192, 384], [128, 512, 1024, 2048], [1, 1, 3, 1], 6, False),
    "b5": ([32, 64], [64, 128, 256, 512], [128, 512, 1024, 2048], [1, 2, 5, 2], 6, False),
}
_NANO = {
    "d_model": 128,
    "encoder_hidden_dim": 128,
    "encoder_ffn_dim": 512,
    "decoder_ffn_dim": 512,
    "feat_strides": [16, 32],
    "encode_proj_layers": [1],
    "decoder_n_points": [6, 6],
}
_DFINE = {
    "dfine_n": ("b0", {"decoder_layers": 3, "hidden_expansion": 0.34, "depth_mult": 0.5} | _NANO),
    "dfine_s": ("b0", {"decoder_layers": 3, "hidden_expansion": 0.5, "depth_mult": 0.34}),
    "dfine_m": ("b2", {"decoder_layers": 4, "depth_mult": 0.67}),
    "dfine_l": ("b4", {}),
    "dfine_x": ("b5", {"encoder_hidden_dim": 384, "encoder_ffn_dim": 2048, "reg_scale": 8.0}),
}
_RF_DETR = {"rf_detr_n": (384, 2), "rf_detr_s": (512, 3), "rf_detr_m": (576, 4), "rf_detr_l": (704, 4)}
NAMES = [*_DFINE, "rtdetr_v2_r18", "rtdetr_v2_r50", *_RF_DETR]


def saved_model(name, folder, pictures, side=None, **settings):
    """The model and its image processor, both saved into `folder`. `side` replaces the published input size."""
    torch.manual_seed(0)
    build = _dfine if name in _DFINE else _rf_detr if name.startswith("rf_") else _rt_detr
    model, processor = build(name, {"num_labels": 7} | settings)
    if side:
        processor = type(processor)(size={"height": side, "width": side})
    _enliven(model, processor(pictures, return_tensors="pt")["pixel_values"])
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor


def _dfine(name, settings):
    from transformers import DFineConfig, DFineForObjectDetection, HGNetV2Config

    size, own = _DFINE[name]
    stem, middle, outputs, blocks, layers, affine = _HGNETS[size]
    own = {"decoder_n_points": [3, 6, 3], "encoder_hidden_dim": 256} | own
    levels = len(own["decoder_n_points"])
    backbone = HGNetV2Config(
        stem_channels=[3, *stem],
        stage_in_channels=[stem[1], *outputs[:3]],
        stage_mid_channels=middle,
        stage_out_channels=outputs,
        hidden_sizes=outputs,
        stage_num_blocks=blocks,
        stage_numb_of_layers=[layers] * 4,
        use_learnable_affine_block=affine,
        out_indices=[2, 3, 4][-levels:],
    )
    config = DFineConfig(
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        encoder_in_channels=outputs[-levels:],
        decoder_in_channels=[own["encoder_hidden_dim"]] * levels,
        num_feature_levels=levels,
        **own | settings,
    )
    return DFineForObjectDetection(config), _rt_detr_processor()


def _rt_detr(name, settings):
    import transformers

    kind = "RTDetrV2" if "v2" in name else "RTDetr"
    small = name.endswith("r18")
    channels = [64, 128, 256, 512] if small else [256, 512, 1024, 2048]
    backbone = transformers.RTDetrResNetConfig(
        hidden_sizes=channels,
        depths=[2] * 4 if small else [3, 4, 6, 3],
        layer_type="basic" if small else "bottleneck",
        out_indices=[2, 3, 4],
    )
    config = getattr(transformers, f"{kind}Config")(
        backbone_config=backbone,
        freeze_backbone_batch_norms=False,
        encoder_in_channels=channels[1:],
        **({"hidden_expansion": 0.5, "decoder_layers": 3} if small else {}) | settings,
    )
    return getattr(transformers, f"{kind}ForObjectDetection")(config), _rt_detr_processor()


def _rt_detr_processor():
    """The one that resizes with Pillow, as the authors and we do. torchvision rounds some pixels the other way."""
    import transformers

    return getattr(transformers, "RTDetrImageProcessorPil", transformers.RTDetrImageProcessor)()


def _rf_detr(name, settings):
    import transformers
    from transformers import RfDetrConfig, RfDetrDinov2Config, RfDetrImageProcessor

    side, layers = _RF_DETR.get(name, (560, 3))
    sizes = {"image_size": side, "patch_size": 16, "num_windows": 2, "out_indices": [3, 6, 9, 12]}
    if name == "rf_detr_base":
        sizes = {"image_size": 518, "patch_size": 14, "num_windows": 4, "out_indices": [2, 5, 8, 11]}
    backbone = RfDetrDinov2Config(hidden_size=384, num_attention_heads=6, **sizes)
    config = RfDetrConfig(backbone_config=backbone, decoder_layers=layers, decoder_n_points=2, **settings)
    task = "InstanceSegmentation" if name == "rf_detr_seg" else "ObjectDetection"
    return getattr(transformers, f"RfDetrFor{task}")(config), RfDetrImageProcessor(
        size={"height": side, "width": side}
    )


@torch.no_grad()
def _enliven(model, images):
    """Fresh weights give every query nearly the same output, and hide whatever a zero multiplies."""
    for name, parameter in model.named_parameters():
        noise = torch.randn_like(parameter)
        if name.endswith((".up", ".reg_scale")):
            continue
        if parameter.ndim > 1:
            # Or boxes would leave the picture, and mask logits would be in the hundreds.
            gentle = ("bbox" in name and len(parameter) == 4) or "query_features_proj" in name
            parameter.copy_(noise * (0.2 if gentle else 1) / math.sqrt(parameter[0].numel()))
        elif "lambda" in name:
            parameter.copy_(0.3 + 0.03 * noise)
        elif name.endswith("bias") and "offsets" not in name:
            # Batch norms that leave most ReLUs open do not amplify rounding errors from layer to layer.
            parameter.copy_(0.1 * noise + (2 if "normalization" in name else 0))
        else:
            parameter.add_(0.1 * noise)
    model.eval()
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.train().momentum = 1.0
    model(images)
    model.eval()
