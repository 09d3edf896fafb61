"""The latency of a model that is only planned."""

from dataclasses import dataclass, field
from functools import partial

from accelerate import PartialState
from accelerate.utils import gather_object

from detr.config import Config, load_config
from detr.deploy.latency import Latency, dearest_picture, latency_as_export, latency_in_python
from detr.inference.predictor import Predictor
from detr.io.events import silenced
from detr.runtime.agreement import from_main_process
from detr.structures.split import Split
from detr.training.planning.initial_model import new_model
from detr.weights.trained import TrainedModel


@dataclass(frozen=True)
class Stopwatch:
    """All processes call its methods together, and get the same."""

    split: Split
    state: PartialState
    _known: dict[str, Latency] = field(default_factory=dict)

    def __call__(self, config: Config) -> Latency:
        """Of the raw export of a model of this config, on the split's dearest picture."""
        key = repr((config.model, config.data.input_scale()))
        if key not in self._known:
            self._known[key] = from_main_process(partial(self._measured, config), self.state)
        return self._known[key]

    def seconds_to_predict(self, model: TrainedModel) -> float:
        """For each image of the split, when all processes share the work."""
        height, width = self.split.sizes[0].tolist()
        ms = latency_in_python(Predictor(model, self.state.device), (height, width))
        return max(gather_object([ms])) / 1000 / self.state.num_processes

    def _measured(self, config: Config) -> Latency:
        with silenced():
            model = new_model(load_config(config, {"train.freeze": []}), self.split.classes, pretrained=False)
        return latency_as_export(model, dearest_picture(self.split, config.data.input_scale()))
