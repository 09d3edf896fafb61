"""Our Deformable DETR beside transformers' of the same shape: a training step, inference and peak memory.

    python benchmarks/transformers_deformable_detr.py [--size H W] [--runs N] [--device cuda]

Both are two-stage with box refinement and a loss on every layer, in float32, from random weights. Each runs
in a process of its own, with the same threads, allocator settings, batch and fused AdamW.
"""

import argparse

import torch

from detr.benchmarks import Case, in_fresh_process
from detr.benchmarks.meters import peak_memory, seconds
from detr.benchmarks.workload import CLASSES, Workload
from detr.cli.printer import print_events
from detr.config import load_config
from detr.io.events import show_table
from detr.runtime.devices import choose_device


class Theirs:
    def __init__(self, case: Case) -> None:
        from transformers import DeformableDetrConfig, DeformableDetrForObjectDetection

        ours = case.config.model
        config = DeformableDetrConfig(
            num_labels=CLASSES,
            num_queries=ours.queries,
            two_stage_num_proposals=ours.queries,
            encoder_ffn_dim=ours.feedforward,
            decoder_ffn_dim=ours.feedforward,
            dropout=0.0,
            two_stage=True,
            with_box_refine=True,
            auxiliary_loss=True,
        )
        self.model = DeformableDetrForObjectDetection(config).to(case.device)
        for name, parameter in self.model.named_parameters():
            if "backbone" in name:  # as ours: the stem and the first stage are frozen
                parameter.requires_grad_(any(f"layer{stage}" in name for stage in (2, 3, 4)))
        batch = case.batch(pad_multiple=32)
        self._images = batch.images
        self._labels = [{"class_labels": each.labels, "boxes": each.boxes} for each in batch.targets]
        self._optimizer = torch.optim.AdamW(self.model.parameters(), 1e-4, fused=True)

    def step(self) -> None:
        self.model.train()(self._images, labels=self._labels).loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.1)
        self._optimizer.step()
        self._optimizer.zero_grad()

    @torch.inference_mode()
    def infer(self) -> None:
        self.model.eval()(self._images).logits.flatten(1).topk(300)


def measure(kind: type, case: Case, runs: int) -> tuple[float, ...]:
    workload = kind(case)
    step, memory = seconds(workload.step, case.device, runs), peak_memory(case.device)
    trained = sum(parameter.numel() for parameter in workload.model.parameters() if parameter.requires_grad)
    return step, seconds(workload.infer, case.device, runs), memory / 1e9, trained / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=(800, 1216))
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--device")
    arguments = parser.parse_args()
    config = load_config("deformable_detr", ["train.batch_size=1"])
    case = Case(config, tuple(arguments.size), 7, choose_device(arguments.device))
    ours, theirs = (in_fresh_process(measure, kind, case, arguments.runs) for kind in (Workload, Theirs))
    names = "Training step, s", "Inference, s", "Peak memory, GB", "Trained parameters, millions"
    rows = zip(names, ours, theirs, strict=True)
    show_table(
        ["", "ours", "transformers", "ratio"],
        [[name, f"{a:.3g}", f"{b:.3g}", f"{b / a:.2f}"] for name, a, b in rows],
    )


if __name__ == "__main__":
    print_events()
    main()
