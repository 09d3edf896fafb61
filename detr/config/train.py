"""The `train.*` keys. The defaults are the paper's recipe."""

from dataclasses import dataclass
from typing import Literal

from detr.config.setting import setting


@dataclass(slots=True)
class TrainConfig:
    output_dir: str | None = setting(None, "The run folder; null makes a new one under runs/.")
    seed: int = setting(0, "Fixes the initial weights, the order, the augmentation and the noise.", least=0)

    epochs: int | None = setting(
        12, "The length of the schedule; null derives it from train.samples.", least=1
    )
    samples: int = setting(
        6000, "With epochs=null: train on about this many images, in 4 epochs or more.", least=1
    )
    max_steps: int | None = setting(
        None, "Stop at this step, evaluate and save. The schedule stays.", least=1
    )
    max_minutes: float | None = setting(
        None, "Likewise, this long after the command began training.", above=0
    )
    patience: int | None = setting(None, "Stop after this many evaluations with no better AP.", least=1)

    batch_size: int | str = setting(
        2, "Images for each process; auto finds the most that fit a GPU.", least=1
    )
    accumulate: int = setting(1, "Batches that make one optimizer step.", least=1)
    lr: float = setting(1e-4, "AdamW's rate.", above=0)
    lr_batch: int | None = setting(None, "If set, the rate is lr × √(total batch / lr_batch).", least=1)
    backbone_lr_factor: float = setting(0.1, "The backbone's share of the rate.", least=0)
    offsets_lr_factor: float = setting(0.1, "The sampling offsets' share of the rate.", least=0)
    weight_decay: float = setting(1e-4, "On all but norms and biases.", least=0)
    clip_norm: float = setting(0.1, "The limit on the gradient's norm; 0 is none.", least=0)
    warmup_steps: int = setting(
        1000, "Steps of linear warm-up, but at most a tenth of the schedule.", least=0
    )
    schedule: Literal["step", "cosine"] = setting("step", "How the rate falls.")
    decay_at: list[float] = setting(
        [10 / 12],
        "Shares of the schedule at which step divides the rate by 10. cosine starts at the first.",
        least=0,
        most=1,
    )
    ema: float = setting(
        0.0, "Decay of a moving average, which is then what is scored and saved; 0 is off.", least=0, most=1
    )
    freeze: list[str] = setting([], "Parts that are not trained, such as [backbone,encoder].")

    precision: Literal["auto", "fp32", "bf16", "fp16"] = setting(
        "auto", "auto is accelerate launch's choice, or fp32."
    )
    activation_checkpointing: bool = setting(
        False, "Recompute activations in backward: less memory, more time."
    )
    compile: bool = setting(False, "Run the transformer's layers through torch.compile.")
    timeout_minutes: float = setting(
        30.0, "How long a process waits for the others before it gives up.", above=0
    )

    init_from: str | None = setting(None, "A MODEL to fine-tune.")
    init_mode: Literal["weights", "architecture", "backbone"] = setting(
        "weights", "Take the weights that fit this config; the architecture as well; or the backbone alone."
    )
    keep_classes: bool = setting(False, "Keep that model's classes beside the dataset's.")

    resume: bool | str = setting(
        False, "true goes on from the output folder's newest checkpoint; or give a path."
    )
    checkpoint_every: int | None = setting(None, "Also save a checkpoint every so many steps.", least=1)
    keep_checkpoints: int = setting(2, "How many of the newest checkpoints stay.", least=1)
    eval_every: int | None = setting(
        1, "Epochs between evaluations; null makes about six in the run.", least=1
    )
    log_every: int = setting(20, "Steps between entries in metrics.jsonl and the trackers.", least=1)
    trackers: list[str] = setting(["tensorboard"], "Accelerate's trackers, such as [tensorboard,wandb].")

    def conflict(self) -> str | None:
        """What is wrong with these values taken together, and the remedy."""
        if isinstance(self.batch_size, str) and self.batch_size != "auto":
            return f"train.batch_size cannot be {self.batch_size!r}. Give a whole number, or auto."
        if self.init_from is None and (self.init_mode != "weights" or self.keep_classes):
            return "This config fine-tunes a model. Name it with train.init_from=MODEL."
        if self.keep_classes and self.init_mode == "backbone":
            return "A backbone alone has no classes to keep. Set train.keep_classes=false."
        return None
