"""DINO++: DINO with the relation bias. model.relation=false gives DINO."""

from detr.config import read_config

config = read_config("relation_detr")

config.model.memory_fusion = False
config.model.hybrid_queries = 0
config.model.query_scale = False
config.model.loss.classification = "focal"
