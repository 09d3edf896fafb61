"""Whether torch can use a device, and what to do about a card that it cannot use."""

import os
import sys

import torch

from detr.errors import InputError, first_line
from detr.io.events import command, log
from detr.runtime import nvidia

UPDATE_DRIVER = "Install NVIDIA's newest driver for the card, and restart the machine."


def choose_device(name: str | torch.device | None) -> torch.device:
    """The device of that name, or with None a GPU if there is one; checked."""
    if name is None:
        name = "cuda" if torch.cuda.is_available() else "mps" if has_apple_gpu() else "cpu"
    try:
        torch.ones(1, device=name).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        remedy = "Name another, such as cpu."
        if "no kernel image" in str(error):
            remedy = f"This build of torch was not made for the card. {other_torch(nvidia.survey())}"
        elif "out of memory" in str(error):
            remedy = "End the programs that fill it, which nvidia-smi lists, or name another."
        elif str(name).startswith("cuda") and not torch.cuda.is_available():
            remedy = why_unused(nvidia.survey()) or remedy
        raise InputError(f"Cannot use the device {name} ({first_line(error)}). {remedy}") from error
    return torch.device(name)


def has_apple_gpu() -> bool:
    return torch.backends.mps.is_available() and not launcher_asks_for_cpu()


def is_checked_first(device: torch.device) -> bool:
    """Whether a model is compared with the CPU before it runs there. Apple's GPU has never run in our tests."""
    return device.type == "mps"


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """From the host. Only CUDA keeps its own hold on the source, so only there need the copy not be waited for."""
    return tensor.to(device, non_blocking=device.type == "cuda")


def launcher_asks_for_cpu() -> bool:
    return os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true")


def mention_unused_cards() -> None:
    """For work that is about to run on the CPU."""
    survey = nvidia.survey()
    if reason := why_unused(survey):
        name = survey.cards[0].name if survey.cards else "NVIDIA driver"
        say = log.info if _hiding_setting() else log.warning
        say("Training will use the CPU, although this machine has an %s. %s", name, reason)


def why_unused(survey: nvidia.Survey) -> str | None:
    """The cause and its remedy, given that torch does not use a GPU. None if there is none to use."""
    if survey.complaint:
        return f"nvidia-smi fails ({survey.complaint}). {UPDATE_DRIVER}"
    if not survey.cards:
        return None
    if setting := _hiding_setting():
        return setting
    card = survey.cards[0]
    if card.driver_series < min(nvidia.OLDEST_DRIVERS.values()):
        return f"The driver, {card.driver}, is too old for any current torch. {UPDATE_DRIVER}"
    if torch.version.cuda is None:
        return f"This build of torch, {torch.__version__}, has no CUDA. {other_torch(survey)}"
    needed = nvidia.OLDEST_DRIVERS.get(int(torch.version.cuda.partition(".")[0]), 0)
    if card.driver_series < needed:
        return (
            f"This build of torch is for CUDA {torch.version.cuda}, which needs driver {needed} or later, "
            f"and the driver is {card.driver}. {other_torch(survey)}"
        )
    if visible := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return f"Check CUDA_VISIBLE_DEVICES, which is {visible}, against `nvidia-smi -L`."
    return "CUDA does not start. After an update of the driver or a suspend, restart the machine."


def other_torch(survey: nvidia.Survey) -> str:
    pip, packages = (sys.executable, "-m", "pip"), ("torch", "torchvision")
    uv = (sys.executable, "-m", "uv", "pip", "install", f"--torch-backend={survey.torch_backend}")
    steps = [(*pip, "install", "uv"), (*uv, *(f"--reinstall-package={name}" for name in packages), *packages)]
    return "To install one that suits it:" + "".join(f"\n  {command(*step)}" for step in steps)


def _hiding_setting() -> str | None:
    if launcher_asks_for_cpu():
        return "Accelerate was told to, by --cpu, its config file or ACCELERATE_USE_CPU."
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides it."
    return None
