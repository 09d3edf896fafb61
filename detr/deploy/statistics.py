"""What calibration learns about activations: in one pass, in memory that does not grow with the images."""

from collections.abc import Iterable, Sequence

import numpy as np
from onnx import ModelProto

from detr.deploy.graph import Builder, Feed, open_session
from detr.deploy.layers import QuantizableLayer
from detr.errors import RunError

# A value's bin is the top of its float32 bits: the sign, the exponent and five more. That needs no range.
_SHIFT = 18
_BINS = 2 ** (32 - _SHIFT)
_CENTRES = ((np.arange(_BINS, dtype=np.uint32) << _SHIFT) | (1 << (_SHIFT - 1))).view(np.float32)
_SAMPLE = 2**18  # the histogram takes about this many values of a larger tensor, at an odd stride
_SHRINKS = 0.9 ** np.arange(24)


class Statistics:
    def __init__(self) -> None:
        self.low = self.high = 0.0
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, sample: np.ndarray, low: float, high: float) -> None:
        self.low, self.high = min(self.low, low), max(self.high, high)
        self._counts += np.bincount(sample.view(np.uint32) >> _SHIFT, minlength=_BINS)

    def grid(self, symmetric: bool) -> tuple[np.float32, int]:
        """The scale and zero point of least squared error: clipping rare extremes buys finer steps."""
        filled = np.flatnonzero(self._counts)
        values, counts = _CENTRES[filled].astype(float), self._counts[filled]
        if symmetric:
            high = max(self.high, -self.low) * _SHRINKS
            low = -high
        else:
            low, high = (x.ravel() for x in np.meshgrid(self.low * _SHRINKS, self.high * _SHRINKS))
        scales = np.maximum((high - low) / (254 if symmetric else 255), 1e-8)
        clipped = (values - values.clip(low[:, None], high[:, None])) ** 2 @ counts
        rounded = scales**2 / 12 * counts[np.abs(values) > 1e-30].sum()  # a zero stays exact
        best = np.argmin(clipped + rounded)
        return np.float32(scales[best]), 0 if symmetric else round(-low[best] / scales[best])


def observe(
    model: ModelProto, layers: Sequence[QuantizableLayer], feeds: Iterable[Feed]
) -> tuple[dict[str, Statistics], dict[str, np.ndarray]]:
    """The statistics of the layers' activations; and the mean of each channel that goes into a weight."""
    builder = Builder(model)
    builder.nodes.extend(model.graph.node)
    opset = next(each.version for each in model.opset_import if not each.domain)

    def integers(*values: int) -> str:
        return builder.constant(f"observe/{values}", np.array(values, np.int64))

    # The graph reduces each tensor itself, so that a run does not have to keep them all.
    summaries, averages = {}, {}
    for layer in layers:
        for name in filter(None, (*layer.inputs, layer.result)):
            flat = builder.add("Reshape", [name, integers(-1)], f"{name}/flat")
            size = builder.add("Shape", [flat], f"{name}/size")
            half = builder.add("Div", [size, integers(2 * _SAMPLE)], f"{name}/half")
            even = builder.add("Add", [half, half], f"{name}/even")
            every = [integers(0), size, integers(0), builder.add("Add", [even, integers(1)], f"{name}/odd")]
            summaries[name] = [
                builder.add("Slice", [flat, *every], f"{name}/sample"),
                builder.add("ReduceMin", [flat], f"{name}/low", keepdims=0),
                builder.add("ReduceMax", [flat], f"{name}/high", keepdims=0),
            ]
        if layer.weight:
            name = rows = layer.inputs[0]
            if layer.node.op_type == "MatMul":
                width = builder.constants[layer.weight].dims[0]
                rows = builder.add("Reshape", [name, integers(-1, width)], f"{name}/rows")
            axes = [0] if layer.node.op_type == "MatMul" else [0, 2, 3]
            if opset >= 18:
                averages[name] = builder.add(
                    "ReduceMean", [rows, integers(*axes)], f"{name}/mean", keepdims=0
                )
            else:
                averages[name] = builder.add("ReduceMean", [rows], f"{name}/mean", axes=axes, keepdims=0)
    outputs = [*(name for names in summaries.values() for name in names), *averages.values()]
    session = open_session(builder.finish(outputs), optimise=False)

    statistics = {name: Statistics() for name in summaries}
    means = {name: np.zeros(1) for name in averages}
    for count, feed in enumerate(feeds, 1):
        values = dict(zip(outputs, session.run(outputs, feed), strict=True))
        for name, (sample, low, high) in summaries.items():
            if not np.isfinite([values[low], values[high]]).all():
                raise RunError(f"{name} is not finite on a calibration image: the model may be damaged.")
            statistics[name].add(values[sample], float(values[low]), float(values[high]))
        for name, mean in averages.items():
            means[name] = means[name] + (values[mean] - means[name]) / count
    return statistics, means
