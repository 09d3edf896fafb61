"""`detr.load` and `detr.evaluate`. Scoring a results file does not import torch."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from detr.config.loading import Overrides
from detr.console import command, log, silenced
from detr.data.datasets import chosen_classes
from detr.data.scored_split import compare_classes, data_config, open_split, picture_reader
from detr.errors import InputError
from detr.evaluation.analysis import Evaluation, analyse, warn_of_dense_images
from detr.evaluation.report import write_class_table, write_page
from detr.evaluation.results import read_results, write_results
from detr.files import write_json
from detr.outputs import CLASS_TABLE, EVALUATION, REPORT_PAGE, RESULTS, check_outputs
from detr.processes import join, launch, refuse_unguarded_script
from detr.structures.detections import DetectionTable
from detr.structures.split import Split
from detr.training.past_run import PastRun

if TYPE_CHECKING:
    import torch

    from detr.inference.predictor import Predictor

_REPORT_FILES = ("report.html", "per_class.csv", "metrics.json")
_PRECISIONS = ("auto", "fp32", "bf16", "fp16")


def load(
    model: str | Path,
    *,
    device: "str | torch.device | None" = None,
    backbone: str | None = None,
    precision: str = "auto",
) -> "Predictor":
    """A predictor for a weights file, a run folder, an exported .onnx, a URL or a published model's name.

    device: by default a CUDA GPU if there is one.
    backbone: the import path of your own backbone, if the model was trained with one.
    precision: bf16 or fp16 for speed. The default is float32 with TF32 on a GPU, and fp32 turns TF32 off.
    """
    from detr.checkpoints import load_model, locate
    from detr.devices import choose_device
    from detr.inference.predictor import Predictor

    if precision not in _PRECISIONS:
        raise InputError(f"The precision cannot be {precision!r}. Choose from {', '.join(_PRECISIONS)}.")
    path = locate(model)
    if path.suffix.lower() == ".onnx":
        from detr.inference.onnx_backend import OnnxBackend

        if precision != "auto":
            raise InputError(
                f"The precision of {path.name} was fixed when it was exported. Leave out --precision."
            )
        return Predictor(OnnxBackend(path, device), file=path)
    device = choose_device(device)
    return Predictor(load_model(path, backbone=backbone), device, file=path, precision=precision)


def evaluate(
    model: "str | Path | Predictor | None" = None,
    data: str | Path | None = None,
    *,
    results: str | Path | None = None,
    split: str = "val",
    json: str | Path | None = None,
    output: str | Path | None = None,
    save_results: str | Path | None = None,
    max_detections: int = 100,
    overrides: Overrides = (),
    processes: int = 1,
    batch_size: int | None = None,
    device: "str | torch.device | None" = None,
    backbone: str | None = None,
    tile: int | None = None,
    nms: float | None = None,
    precision: str = "auto",
) -> Evaluation:
    """Score `model`, or the COCO results file `results`, on a split of `data`, and print the figures.

    `model` is what `load` takes or returns. Without `data`, it must be of a run, whose own dataset is
    then read as the run read it. The other arguments are the options of `detr eval`.
    """
    refuse_unguarded_script()
    if (model is None) == (results is None):
        raise InputError("Name either a model or a results file: one of the two.")
    run = PastRun.of(getattr(model, "file", model))
    if data is None and run is None:
        raise InputError(
            f"Name a dataset with --data. It can be left out only for a run's folder, or for the weights in one, "
            f"and {model or results} is neither."
        )
    if results is not None and (tile is not None or nms is not None):
        raise InputError("--tile and --nms change how a model predicts. Leave them out with --results.")
    if precision != "auto" and not isinstance(model, str | Path):
        raise InputError(
            "A precision is chosen when a model is loaded. Leave it out, or give it to detr.load."
        )
    for name, value in (
        ("max_detections", max_detections),
        ("processes", processes),
        ("batch_size", batch_size),
    ):
        if value is not None and value < 1:
            raise InputError(f"{name.replace('_', '-')} is {value}. Give 1 or more.")
    page, class_table, figures = (Path(output, name) if output else None for name in _REPORT_FILES)
    json_files = {Path(path) for path in (json, figures) if path}
    main = os.environ.get("RANK", "0") == "0"  # under a launcher, every process comes through here

    with silenced(not main):
        outputs = [(page, REPORT_PAGE), (class_table, CLASS_TABLE), (save_results, RESULTS)]
        check_outputs([*((path, EVALUATION) for path in json_files), *outputs], [results])
        config = data_config(run.config().data if run and data is None else data or "", overrides)
        whole = open_split(config, split, need_images=results is None, of_a_run=data is None)
        scored_split = whole.with_classes(chosen_classes(whole.classes, config.classes or None))
        labelled = scored_split.box_counts().any()
        if not labelled and not save_results:
            raise InputError(
                f"The {scored_split.name} split has no boxes to score against. Choose another with --split, "
                "or save the detections with --save-results FILE."
            )
        warn_of_dense_images(scored_split, max_detections)

        if model is not None:
            workers = 2 if config.workers is None else config.workers
            table = _SplitDetection(
                model=model,
                backbone=backbone,
                device=device,
                precision=precision,
                split=scored_split,
                batch_size=batch_size,
                workers=workers,
                limit=max_detections,
                tile=tile,
                nms=nms,
            ).run(processes)
        elif results is not None:
            table = read_results(Path(results), whole).relabelled(
                whole.classes.labels_in(scored_split.classes)
            )
        if save_results and main:
            write_results(Path(save_results), scored_split, table)
            log.info("Wrote %s detections to %s.", f"{len(table):,}", save_results)

        evaluation = analyse(scored_split, table, max_detections=max_detections)
        evaluation.show()
        if run and main and (seen := run.trained_on(scored_split)):  # after the figures, where it is read
            log.warning(
                "The run trained on %d of these %d images, so the figures are too good.%s",
                seen,
                len(scored_split),
                f" To score its own validation images:\n  {command('detr', 'eval', run.folder.path)}"
                if data
                else "",
            )
    if main:
        for path in json_files:
            write_json(path, evaluation.to_dict())
        if page and class_table and labelled:
            write_class_table(class_table, evaluation.metrics)
            subject = _name(source) if isinstance(source := results or model, str | Path) else "A model"
            pictures = picture_reader(scored_split, config if results else None)
            write_page(page, evaluation, f"{subject} on {' + '.join(map(_name, config.roots))}", pictures)
            log.info("Open %s in a browser for the report.", page)
    return evaluation


def _name(path: str | Path) -> str:
    """Without the folders above, or a URL's query: a report gets passed around."""
    return Path(path).resolve().name if Path(path).exists() else Path(str(path).partition("?")[0]).name


@dataclass
class _SplitDetection:
    """Running a model over a split. It pickles, to be sent to other processes."""

    model: "str | Path | Predictor"
    backbone: str | None
    device: "str | torch.device | None"
    precision: str
    split: Split
    batch_size: int | None
    workers: int
    limit: int
    tile: int | None
    nms: float | None

    def run(self, processes: int) -> DetectionTable:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:  # a launcher has started the others already
            return self._run_share()
        if processes == 1:
            return self._detect(self.device)
        if str(self.device).startswith("cuda:"):
            raise InputError(
                f"Each process takes a GPU of its own, so all cannot have {self.device}. "
                "Leave out --device, and choose the GPUs with CUDA_VISIBLE_DEVICES."
            )
        if not isinstance(self.model, str | Path):
            raise InputError(
                "Each process loads the model for itself. Give its path or name, not a predictor."
            )
        from detr.checkpoints import locate

        locate(self.model)  # so that a wrong name is refused, or a download made, once
        return launch(processes, self._run_share)

    def _run_share(self) -> DetectionTable:
        with join(cpu=self._shares_the_cpu()) as state, silenced(not state.is_main_process):
            takes_its_own = self.device is None or str(self.device) == "cuda"
            return self._detect(state.device if takes_its_own else self.device)

    def _shares_the_cpu(self) -> bool:
        """Then the processes may outnumber the GPUs, and leave them alone."""
        if self.device is not None:
            return not str(self.device).startswith("cuda")
        if Path(str(self.model)).suffix.lower() != ".onnx":
            return False
        from detr.inference.onnx_backend import has_cuda

        return not has_cuda()

    def _detect(self, device: "str | torch.device | None") -> DetectionTable:
        from detr.inference.splits import detect_split

        model = self.model
        predictor = (
            load(model, device=device, backbone=self.backbone, precision=self.precision)
            if isinstance(model, str | Path)
            else model
        )
        compare_classes(predictor.classes, self.split)
        count = predictor.checked_batch_size(self.batch_size)
        settings = predictor.settings_with(nms=self.nms, tile=self.tile)
        return detect_split(
            predictor, self.split, settings, batch_size=count, workers=self.workers, limit=self.limit
        )
