"""From a float export to an int8 one whose loss is measured."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from onnx import ModelProto

from detr.data.calibration_images import QuantizationImages, first
from detr.data.scored_split import compare_classes
from detr.deploy.calibration import CalibrationLoader, loader_for
from detr.deploy.qdq import Precision, Precisions, Quantizer
from detr.deploy.raw import wrap
from detr.deploy.scoring import OutputDistance, Scorer, Scores, latencies_ms
from detr.deploy.search import MixedPrecisionSearch
from detr.evaluation.metrics import points
from detr.inference.onnx_backend import OnnxBackend
from detr.inference.onnx_metadata import Metadata
from detr.io.events import log, show_table, silenced, track

SEARCH_IMAGES, _SENSITIVITY_IMAGES = 64, 3
_MARGIN = 0.5  # the search aims at this share of the limit, since AP on its few images is noisy
_FASTER = 1.05


@dataclass(frozen=True)
class Figures:
    AP: float | None  # from 0 to 1; None without labels
    agreement: float | None  # with the float model, from 0 to 1; None with labels
    latency_ms: float
    bytes: int
    by_task: dict[str, float]  # the AP or the agreement of further shapes


@dataclass(frozen=True)
class Quantization:
    """What `detr.quantize` measured."""

    before: Figures
    after: Figures
    loss: float  # in points of AP, or of agreement; of the task that loses most
    max_ap_drop: float
    blocks: dict[str, str]  # the precision of each
    images: dict[str, int]  # how many served for calibration, search and report
    candidates_reported: int  # above 1, the reported images rejected a candidate, and so had a say

    @property
    def within_limit(self) -> bool:
        return self.loss <= self.max_ap_drop

    def to_dict(self) -> dict[str, Any]:
        fields = asdict(self)
        for side in ("before", "after"):
            fields[side] |= fields[side].pop("by_task")
        return {"float": fields.pop("before"), "int8": fields.pop("after"), **fields}

    def show(self) -> None:
        before, after = self.before, self.after
        measure = "agreement" if before.AP is None else "AP"
        show_table(
            ["", measure, "size (MB)", "latency (ms)"],
            [
                [name, points(getattr(row, measure)), f"{row.bytes / 1e6:.1f}", f"{row.latency_ms:.1f}"]
                for name, row in (("float", before), ("int8", after))
            ],
        )
        for task, score in before.by_task.items():
            log.info(
                "The score of model.%s goes from %s to %s.", task, points(score), points(after.by_task[task])
            )
            measure = "at worst, a score"
        change = f"{measure} {'falls' if self.loss >= 0 else 'rises'} by {abs(self.loss):.2f} points"
        log.info(
            "%s on %d images, and the file is %.1f times smaller.",
            change[0].upper() + change[1:],
            self.images["report"],
            before.bytes / after.bytes,
        )
        speed = before.latency_ms / after.latency_ms
        if speed >= _FASTER:
            log.info("int8 is %.2f times as fast as float on this machine's CPU.", speed)
        else:
            log.info(
                "int8 is no faster on this machine's CPU (%.2f times float's speed): it only saves space.",
                speed,
            )
        for precision, words in (
            (Precision.WEIGHTS, "With float activations"),
            (Precision.FLOAT, "In float"),
        ):
            if names := [name for name, own in self.blocks.items() if own == precision.value]:
                log.info(
                    "%s: %s.", words, "all blocks" if len(names) == len(self.blocks) else ", ".join(names)
                )
        if self.candidates_reported > 1:
            log.info(
                "%d candidates were scored on the reported images, so the figure may be a little hopeful.",
                self.candidates_reported,
            )


def quantize_model(
    model: ModelProto,
    metadata: Metadata,
    images: QuantizationImages,
    calibration: int,
    limit: float,
    symmetric: bool,
) -> tuple[bytes, Quantization]:
    """The fastest candidate that loses at most `limit` points; or else the most exact one that was tried."""
    spare, reported = images.spare, images.reported
    labelled = bool(reported.box_counts().any())
    if labelled:
        compare_classes(metadata.settings.classes, reported)
    for task in metadata.tasks:
        if labelled and not reported.labelled(task.name).any():
            log.info(
                "The labels have no %ss, so %s are scored by agreement with the float model.",
                task.label,
                task.name,
            )
    # From the two ends of the spare images, so that they only overlap where there are too few.
    calibrating, guiding = first(spare, calibration), spare.select(np.arange(len(spare))[-SEARCH_IMAGES:])
    log.info(
        "Calibrating on %d images and searching on %d, from %s. Reporting %s on %d others, from %s.",
        len(calibrating),
        len(guiding),
        spare.name,
        "AP" if labelled else "agreement with the float model (there are no labels)",
        len(reported),
        reported.name,
    )

    def content_of(detector: ModelProto) -> bytes:
        return (wrap(detector, metadata) if metadata.raw else detector).SerializeToString()

    size, original = len(content_of(model)), OnnxBackend(model.SerializeToString())
    loader = CalibrationLoader(calibrating, metadata.settings.preprocessing, tiling=metadata.settings.tiling)
    quantizer = Quantizer(model, metadata, track(loader, "Calibrating", len(loader)), symmetric)
    guide = Scorer(original, guiding, labelled and bool(guiding.box_counts().any()))
    distance = OutputDistance(original, first(guiding, _SENSITIVITY_IMAGES))

    def built(precisions: Precisions) -> OnnxBackend:
        return OnnxBackend(quantizer.build(precisions).SerializeToString())

    def error(precisions: Precisions) -> float:
        with silenced():
            return distance.error(built(precisions))

    def loss(scorer: Scorer, precisions: Precisions, scores: Scores) -> float:
        """In points, of the task that loses most."""
        lost = 100 * max(scorer.baseline[task] - scores[task] for task in scores)
        blocks = f"{list(precisions.values()).count(Precision.INT8)} of {len(precisions)} blocks"
        where = "search" if scorer is guide else "reported"
        log.info("%s compute in int8: %+.2f points on the %s images.", blocks, -lost, where)
        return lost

    def passes(precisions: Precisions) -> bool:
        return loss(guide, precisions, guide.score(built(precisions))) <= _MARGIN * limit

    search = MixedPrecisionSearch(quantizer.blocks, error)
    start, scorer, tried = search.first_passing(passes), Scorer(original, reported, labelled), 0
    for precisions in search.fallbacks(start):
        content = content_of(quantizer.build(precisions))
        candidate, tried = OnnxBackend(content), tried + 1
        if (lost := loss(scorer, precisions, scores := scorer.score(candidate))) <= limit:
            break

    def figures(scores: Scores, latency_ms: float, size: int) -> Figures:
        ap, agreement = (scores["boxes"], None) if labelled else (None, scores["boxes"])
        by_task = {task.name: scores[task.name] for task in metadata.tasks}
        return Figures(ap, agreement, latency_ms, size, by_task)

    usual = loader_for(metadata.settings, calibrating)[0]
    float_ms, int8_ms = latencies_ms([(each.session, usual) for each in (original, candidate)])
    return content, Quantization(
        before=figures(scorer.baseline, float_ms, size),
        after=figures(scores, int8_ms, len(content)),
        loss=lost,
        max_ap_drop=limit,
        blocks={name: precision.value for name, precision in precisions.items()},
        images={"calibration": len(calibrating), "search": len(guiding), "report": len(reported)},
        candidates_reported=tried,
    )
