"""The `train.*` keys. The defaults are the paper's recipe."""

import math
from dataclasses import dataclass
from typing import Literal

from detr.config.section import Section
from detr.config.setting import setting

_LEAST_EPOCHS = 4


@dataclass(slots=True, kw_only=True)
class TrainConfig(Section):
    output_dir: str | None = setting(None, "The run folder; null makes a new one under runs/.")
    seed: int = setting(
        0, "Seeds the initial weights, the sample order, the augmentation and the denoising noise.", least=0
    )

    epochs: int | float | None = setting(
        12, "The length of the schedule in epochs; null derives it from train.samples.", above=0
    )
    samples: int = setting(
        6000,
        "With train.epochs=null: train on about this many images in total, but for at least 4 epochs.",
        least=1,
    )
    max_steps: int | None = setting(
        None, "Stop at this step, evaluate and save. The learning-rate schedule is not shortened.", least=1
    )
    max_minutes: float | None = setting(
        None,
        "Stop this many minutes after the command began training, evaluate and save. The schedule is not shortened.",
        above=0,
    )
    patience: int | None = setting(None, "Stop after this many evaluations with no better AP.", least=1)

    batch_size: int | str = setting(
        2,
        "The micro-batch size: images per process and forward pass. auto finds the largest that fits a GPU.",
        least=1,
    )
    accumulate: int = setting(1, "Micro-batches accumulated into one optimizer step.", least=1)
    lr: float = setting(1e-4, "AdamW's learning rate.", above=0)
    lr_batch: int | None = setting(
        None, "If set, the learning rate is lr × √(total batch / lr_batch).", least=1
    )
    backbone_lr_factor: float = setting(0.1, "The learning-rate multiplier for the backbone.", least=0)
    offsets_lr_factor: float = setting(0.1, "The learning-rate multiplier for the sampling offsets.", least=0)
    weight_decay: float = setting(1e-4, "AdamW's weight decay. Norm layers and biases have none.", least=0)
    clip_norm: float = setting(0.1, "Clip the gradient to this norm; 0 turns clipping off.", least=0)
    warmup_steps: int = setting(
        1000, "Steps of linear learning-rate warm-up, but at most a tenth of the schedule.", least=0
    )
    schedule: Literal["step", "cosine", "linear"] = setting("step", "How the learning rate decays.")
    decay_at: list[float] = setting(
        [10 / 12],
        "Fractions of the run at which the step schedule divides the learning rate by 10. "
        "Cosine and linear decay start at the first.",
        least=0,
        most=1,
    )
    ema: float = setting(
        0.0,
        "The decay of an exponential moving average of the weights, which is then evaluated and saved; "
        "0 turns it off.",
        least=0,
        most=1,
    )
    freeze: list[str] = setting([], "Parts that are not trained, such as [backbone,encoder].")

    precision: Literal["auto", "fp32", "bf16", "fp16"] = setting(
        "auto",
        "The training precision. auto follows accelerate launch, and is otherwise float32 with TF32 on a GPU; "
        "fp32 turns TF32 off.",
    )
    activation_checkpointing: bool = setting(
        False, "Recompute activations in backward: less memory, more time."
    )
    compile: bool = setting(False, "Run the transformer's layers through torch.compile.")
    timeout_minutes: float = setting(
        30.0, "How long a process waits for the others before it gives up.", above=0
    )

    init_from: str | None = setting(None, "A MODEL to fine-tune.")
    init_mode: Literal["weights", "architecture", "backbone", "teacher"] = setting(
        "weights",
        "What to take from train.init_from: the weights that fit this config, its architecture too, "
        "or only its backbone. A teacher also labels the objects that the dataset misses, and need not fit.",
    )
    keep_classes: bool = setting(False, "Keep the classes of train.init_from as well as the dataset's.")

    resume: bool | str = setting(
        False, "true resumes from the newest checkpoint in the run folder; a path names a checkpoint."
    )
    checkpoint_every: int | None = setting(
        None, "Also save a checkpoint at this interval, in steps.", least=1
    )
    keep_checkpoints: int = setting(2, "How many of the newest checkpoints are kept.", least=1)
    eval_every: int | None = setting(
        1, "Epochs between evaluations; null evaluates about six times in the run.", least=1
    )
    log_every: int = setting(20, "Steps between entries in metrics.jsonl and the trackers.", least=1)
    trackers: list[str] = setting(["tensorboard"], "Accelerate's trackers, such as [tensorboard,wandb].")

    minutes: float | None = setting(
        None,
        "Let the clock choose train.epochs, so that the whole command takes about this long.",
        above=0,
    )
    auto: bool = setting(
        False,
        "Also choose the input size, the model's size and what is frozen, from the data and train.minutes.",
    )
    muon_lr: float = setting(
        0.0,
        "If above 0, hidden layers that start from random weights train with Muon at this learning rate.",
        least=0,
    )
    context_lr_factor: float = setting(
        0.01, "The learning-rate multiplier for model.backbone.context, unless that is frozen.", least=0
    )
    nms: float | Literal["auto"] | None = setting(
        None,
        "Validate with NMS at this IoU, and save that with the weights. auto uses NMS only if it raises the AP.",
        least=0,
        most=1,
    )
    max_epochs: int | None = setting(None, "With train.epochs=null: at most this many epochs.", least=1)
    backbone_lr_decay: float = setting(
        1.0,
        "For a ViT with windows: each block trains at this multiple of the next one's learning rate.",
        above=0,
        most=1,
    )
    freeze_norm: bool | Literal["auto"] = setting(
        False,
        "Keep the statistics of every batch norm in the model fixed. auto does so for a fine-tuned model when a "
        "norm would see fewer than 4 images at a time.",
    )
    checkpoint_minutes: float = setting(10.0, "The longest time between two checkpoints.", above=0)
    eval_precision: Literal["auto", "fp32", "bf16", "fp16"] = setting(
        "auto",
        "The precision of validation. auto is float32, with TF32 on a GPU unless train.precision=fp32.",
    )
    course: list[list[int]] = setting(
        [],
        "Written by a run with train.minutes, so that it can be repeated: each [step, length] at which the clock "
        "changed the number of its steps.",
        least=0,
    )
    latency_ms: float | None = setting(
        None,
        "With train.auto: choose a model whose export takes at most this long for an image, on one core here.",
        above=0,
    )
    teacher_images: int | None = setting(
        None, "With train.init_mode=teacher: it looks at no more training images than this.", least=1
    )
    labelling_at: list[float] = setting(
        [0.3],
        "Fractions of the run at which the model labels data.unlabelled, as an epoch ends.",
        least=0,
        most=1,
    )

    def validation_precision(self) -> str:
        return "fp32" if (self.eval_precision, self.precision) == ("auto", "fp32") else self.eval_precision

    def epochs_for(self, images: int) -> float:
        wanted = max(_LEAST_EPOCHS, math.ceil(self.samples / images))
        return self.epochs or min(wanted, self.max_epochs or wanted)

    def conflict(self) -> str | None:
        """What is wrong with these values taken together, and the remedy."""
        if isinstance(self.batch_size, str) and self.batch_size != "auto":
            return f"train.batch_size cannot be {self.batch_size!r}. Give a whole number, or auto."
        if self.init_from is None and (self.init_mode != "weights" or self.keep_classes):
            return "This config fine-tunes a model. Name it with train.init_from=MODEL."
        if self.auto and self.minutes is None:
            return "train.auto plans for a given time. Set train.minutes, such as 15."
        if self.latency_ms and not self.auto:
            return "train.latency_ms is for a run that chooses its own model. Start from the config `auto`."
        if self.course and (self.course[0][:1] != [0] or any(len(change) != 2 for change in self.course)):
            return "train.course is not as a run wrote it. Set train.course=[]."
        if self.keep_classes and self.init_mode == "backbone":
            return "A backbone alone has no classes to keep. Set train.keep_classes=false."
        return None
