"""`--raw`: a graph around the detector that does what `Predictor` does around a backend."""

from detr.deploy.raw.assembly import wrap

__all__ = ["wrap"]
