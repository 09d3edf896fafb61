from detr.config.data import DataConfig

__all__ = ["DataConfig"]
