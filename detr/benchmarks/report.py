"""The figures as tables."""

from typing import Any

from detr.io.events import show_table

_ROWS = {
    "Training step": "{train_step_s:.3g} s",
    "Floor": "{floor_s:.3g} s",
    "Step / floor": "{ratio:.2f}",
    "Peak memory": "{peak_memory_gb:.2f} GB",
    "Inference": "{infer_s:.3g} s",
    "Operators in a step": "{operator_count:,}",
    "Parameters": "{parameters:,}",
    "Products in a step": "{train_gflop:,.1f} GFLOP",
    "Products in inference": "{infer_gflop:,.1f} GFLOP",
    "Large products run at": "{matmul_gflop_per_s:,.0f} GFLOP/s",
}
_TITLE = (
    "{batch_size} × {size[0]}×{size[1]} pixels, {boxes} boxes each, {precision}, {device}, threads: {threads}"
)


def show(figures: dict[str, Any]) -> None:
    columns = [figures, figures["reference"]] if "reference" in figures else [figures]
    columns = [{**column, "ratio": column["train_step_s"] / column["floor_s"]} for column in columns]
    show_table(
        ["model.kernels", *(column["kernels"] for column in columns)],
        [[name, *(text.format_map(column) for column in columns)] for name, text in _ROWS.items()],
        _TITLE.format_map(figures),
    )
    if operators := figures.get("operators_s"):
        show_table(
            ["Forward and backward, one call", "auto", "reference"],
            [
                [
                    name.replace("_", " "),
                    f"{1000 * times['auto']:,.1f} ms",
                    f"{1000 * times['reference']:,.1f} ms",
                ]
                for name, times in operators.items()
            ],
        )
