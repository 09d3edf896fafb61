"""DAB-Deformable++: DAB-Deformable DETR with the relation bias."""

from detr.config import read_config

config = read_config("dino_pp")

config.model.queries = 300
config.model.query_source = "tokens"
config.model.query_scale = True
config.model.look_forward_twice = False
config.model.denoising.kind = "none"
