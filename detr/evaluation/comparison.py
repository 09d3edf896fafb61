"""Several models on the same images, each against the first."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from detr.evaluation.analysis import Evaluation
from detr.evaluation.bootstrap import interval_around, why_rough
from detr.evaluation.metrics import COCO_CAP, counting, points
from detr.io.events import log, show_table
from detr.tasks import SHAPE_TASKS


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """`comparison["differences"]` is any entry of `to_dict()`, which is what `detr eval A B --json` writes."""

    evaluations: Mapping[str, Evaluation]  # by the models' names

    def to_dict(self) -> dict[str, Any]:
        return {
            "differences": self._differences(),
            "models": {name: evaluation.to_dict() for name, evaluation in self.evaluations.items()},
        }

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __repr__(self) -> str:
        return f"Comparison({' '.join(map(_verdict, self._differences()))})"

    def show(self) -> None:
        each = [evaluation.metrics for evaluation in self.evaluations.values()]
        split, differences = next(iter(self.evaluations.values())).split, self._differences()
        ap, *others = (
            [heading, *(points(metrics.figures[key]) for metrics in each)]
            for heading, key in zip(each[0].headings(), each[0].figures, strict=True)
        )
        cap, cap_matters = each[0].max_detections, any(metrics.cap_matters for metrics in each)
        rows = [
            ap,
            *[["AP uncapped", *(points(metrics.uncapped_ap) for metrics in each)]] * cap_matters,
            ["difference", "", *(_signed(row["AP"]) for row in differences)],
            [
                "95% interval",
                "",
                *(" to ".join(map(_signed, row["interval"] or ())) or "-" for row in differences),
            ],
            *others,
            *(
                [f"AP of {name}", *(points(metrics.per_class[name].AP) for metrics in each)]
                for name in each[0].curves
            ),
        ]
        for task in SHAPE_TASKS:
            if any(shapes := [evaluation.by_task.get(task.name) for evaluation in self.evaluations.values()]):
                figures = (points(own.figures["AP"] if own else None) for own in shapes)
                rows.insert(3 + cap_matters, [f"{task.singular} AP", *figures])
        note = f", {counting(cap)}" if cap_matters or cap != COCO_CAP else ""
        show_table(["", *self.evaluations], rows, f"On the {len(split):,} images of {split.name}{note}")
        for difference in differences:
            log.info("%s", _verdict(difference))
        if rough := why_rough(split):
            log.info("%s", rough)

    def _differences(self) -> list[dict[str, Any]]:
        """Of every detection. Both models meet the same resamples, so what is hard for both cancels out."""
        (first_name, first), *others = self.evaluations.items()
        rows = []
        for name, other in others:
            gain, interval = other["AP_uncapped"] - first["AP_uncapped"], None
            before, after = first.resampled_uncapped, other.resampled_uncapped
            if before is not None and after is not None:
                interval = list(interval_around(gain, after - before, least=-1.0))
            rows.append({"model": name, "against": first_name, "AP": gain, "interval": interval})
        return rows


def _verdict(difference: dict[str, Any]) -> str:
    name, first, gain = difference["model"], difference["against"], difference["AP"]
    if difference["interval"] is None:
        return f"There are too few images to tell {name} from {first}."
    low, high = difference["interval"]
    figures = f"{_signed(gain)} AP (95% interval {_signed(low)} to {_signed(high)})"
    if low <= 0 <= high:
        return f"These images cannot tell {name} from {first}: {figures}."
    return f"{name} is {'better' if gain > 0 else 'worse'} than {first}: {figures}."


def _signed(value: float) -> str:
    return f"{100 * value:+.1f}"
