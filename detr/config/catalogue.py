"""The shipped configs and the published weights, with the figures by which to choose among them."""

import os
from dataclasses import dataclass

from detr.config.loading import read_config
from detr.config.model import ModelConfig
from detr.config.schema import keys_of


@dataclass(frozen=True)
class Size:
    """With 80 classes. The cost is of one image at the config's size, with both sides at their largest."""

    million_parameters: float
    gflop: int  # of the products and convolutions, with a multiply-add as two


SIZES = {
    "dfine_n": Size(3.8, 7),
    "dfine_s": Size(10.3, 26),
    "dfine_m": Size(19.6, 58),
    "dfine_l": Size(31.3, 94),
    "dfine_x": Size(62.7, 208),
    "rtdetr_v2_r18": Size(20.2, 60),
    "rtdetr_v2_r50": Size(42.9, 136),
    "rf_detr_n": Size(30.4, 32),
    "rf_detr_s": Size(32.1, 60),
    "rf_detr_m": Size(33.6, 79),
    "rf_detr_l": Size(33.9, 125),
    "relation_detr": Size(48.9, 604),
    "relation_detr_2x": Size(48.9, 604),
    "relation_detr_swin_l": Size(219.0, 1956),
    "relation_detr_swin_l_2x": Size(219.0, 1956),
    "relation_detr_focalnet_l": Size(230.1, 7156),
    "relation_detr_small": Size(13.5, 11),
    "dino_pp": Size(47.7, 580),
    "dab_deformable_pp": Size(47.6, 557),
    "dn_deformable_pp": Size(47.5, 553),
    "deformable_detr": Size(47.5, 562),
    "detr": Size(41.6, 203),
}


@dataclass(frozen=True)
class Published:
    config: str
    trained_on: str
    ap: float | None  # as its authors report it, on that dataset (the last, if two)
    source: str  # a URL, or a name on the Hugging Face hub
    licence: str = "Apache-2.0"  # as its authors state it

    @property
    def location(self) -> str:
        """`source`, or its place on the user's mirror of Relation-DETR's releases."""
        return self.source.replace(_RELATION, os.environ.get("DETR_RELEASES_URL", _RELATION).rstrip("/"))


_RELATION = "https://github.com/xiuqhou/Relation-DETR/releases/download"
_BOTH = "Objects365, COCO"


def _release(
    name: str, config: str, ap: float | None, data: str = "COCO", tag: str = "v1.0.0"
) -> dict[str, Published]:
    return {name: Published(config, data, ap, f"{_RELATION}/{tag}/{name}.pth")}


PUBLISHED: dict[str, Published] = {
    "dfine_n_coco": Published("dfine_n", "COCO", 42.8, "ustc-community/dfine-nano-coco"),
    "dfine_s_coco": Published("dfine_s", "COCO", 48.5, "ustc-community/dfine-small-coco"),
    "dfine_m_coco": Published("dfine_m", "COCO", 52.3, "ustc-community/dfine-medium-coco"),
    "dfine_l_coco": Published("dfine_l", "COCO", 54.0, "ustc-community/dfine-large-coco"),
    "dfine_x_coco": Published("dfine_x", "COCO", 55.8, "ustc-community/dfine-xlarge-coco"),
    "rtdetr_v2_r18_coco": Published("rtdetr_v2_r18", "COCO", 48.1, "PekingU/rtdetr_v2_r18vd"),
    "rtdetr_v2_r50_coco": Published("rtdetr_v2_r50", "COCO", 53.4, "PekingU/rtdetr_v2_r50vd"),
    "rf_detr_n_coco": Published("rf_detr_n", _BOTH, 48.4, "Roboflow/rf-detr-nano"),
    "rf_detr_s_coco": Published("rf_detr_s", _BOTH, 53.0, "Roboflow/rf-detr-small"),
    "rf_detr_m_coco": Published("rf_detr_m", _BOTH, 54.7, "Roboflow/rf-detr-medium"),
    "rf_detr_l_coco": Published("rf_detr_l", _BOTH, 56.5, "Roboflow/rf-detr-large"),
    "relation_detr_r50_coco": Published("relation_detr", "COCO", None, "xiuqhou/relation-detr-resnet50"),
    **_release("relation_detr_resnet50_800_1333_coco_1x", "relation_detr", 51.7),
    **_release("relation_detr_resnet50_800_1333_coco_2x", "relation_detr_2x", 52.1),
    **_release("relation_detr_resnet50_800_1333_sa_det_100k_1x", "relation_detr", 45.0, "SA-Det-100k"),
    **_release("relation_detr_swin_l_800_1333_coco_1x", "relation_detr_swin_l", 57.8),
    **_release("relation_detr_swin_l_800_1333_coco_2x", "relation_detr_swin_l_2x", 58.1),
    **_release(
        "relation_detr_focalnet_large_lrf_fl4_800_1333_o365_4e",
        "relation_detr_focalnet_l",
        None,
        "Objects365",
    ),
    **_release(
        "relation_detr_focalnet_large_lrf_fl4_1200_2000_o365_4e-coco_2x",
        "relation_detr_focalnet_l",
        63.5,
        _BOTH,
    ),
    **_release("dino_pp_resnet50_800_1333_coco_1x", "dino_pp", 50.1, tag="v1.0.1"),
    **_release("dab_def_detr_pp_resnet50_800_1333_coco_1x", "dab_deformable_pp", 48.3, tag="v1.0.1"),
    **_release("dn_def_detr_pp_resnet50_800_1333_coco_1x", "dn_deformable_pp", 47.3, tag="v1.0.1"),
    "detr_resnet50_coco": Published("detr", "COCO", 42.0, "facebook/detr-resnet-50"),
}

# Their authors' other files for COCO, which need not name their classes. D-FINE's say so in their names.
COCO_FILE_NAMES = (
    *(f"dfine_{size}_coco.pth" for size in "nsmlx"),
    *(f"dfine_{size}_obj2coco.pth" for size in "smlx"),
    "dfine_l_obj2coco_e25.pth",
)
# Some of RF-DETR's are named as any run of its code names them. These digests are those that its authors publish.
COCO_FILE_MD5S = (
    "fb6504cce7fbdc783f7a46991f07639f",  # nano
    "fb37061c1af7bace359c91b723a8d5c1",  # small
    "7223f764a87b863f02eb8d52bf0ce2ee",  # medium
    "b4d3ce46099eaed50626ede388caf979",  # base
    "462f4d9df407ddc1812f42614040e913",  # base-2
    "5cb72153541cbcb9aa6efa26222acc75",  # large-2026
    "e35820c28fb86080558123e47a5e49ca",  # seg-preview
    "9995497791d0ff1664a1d9ddee9cfd20",  # seg-nano
    "0a2a3006381d0c42853907e700eadd08",  # seg-small
    "a49af1562c3719227ad43d0ca53b4c7a",  # seg-medium
    "275f7b094909544ed2841c94a677d07e",  # seg-large
    "3693b35d0eea86ebb3e0444f4a611fba",  # seg-xlarge
    "040bc3412af840fa8a47e0ff69b552ba",  # seg-xxlarge
)


def closest_config(model: ModelConfig) -> str | None:
    """The shipped config of the same real-time family that shares most keys with `model`; None for other models."""
    if model.decoder == ModelConfig().decoder:
        return None
    shipped = {name: read_config(name).model for name in SIZES}

    def shared(name: str) -> int:
        return sum(a.value == b.value for a, b in zip(keys_of(model), keys_of(shipped[name]), strict=True))

    return max((name for name, each in shipped.items() if each.decoder == model.decoder), key=shared)
