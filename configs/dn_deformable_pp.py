"""DN-Deformable++: learned anchors and simple denoising, with the relation bias."""

from detr.config import read_config

config = read_config("dab_deformable_pp")

config.model.query_source = "anchors"
config.model.denoising.kind = "simple"
config.model.denoising.label_noise = 0.2
config.model.denoising.box_noise = 0.4
