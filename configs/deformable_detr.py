"""Two-stage Deformable DETR with box refinement. model.relation=true adds the relation bias."""

from detr.config import read_config

config = read_config("dab_deformable_pp")

config.model.query_source = "boxes"
config.model.query_scale = False
config.model.relation = False
