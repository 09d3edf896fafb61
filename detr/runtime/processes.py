"""Starting several processes, joining them into one group, and sharing the machine among them."""

import inspect
import logging
import math
import multiprocessing
import os
import re
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from logging.handlers import QueueHandler
from multiprocessing.connection import Connection, wait
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import psutil

from detr.errors import InputError, RunError, first_line
from detr.io.events import bars, log
from detr.runtime import accelerate_internals
from detr.runtime.memory import keep_freed_memory

if TYPE_CHECKING:
    from accelerate import PartialState

_GRACE_SECONDS = 10
_OF_A_GROUP = re.compile(r"gloo|nccl|Connection (closed|reset)|Timed out waiting", re.IGNORECASE)
_LOST_PEER = re.compile(
    r"Connection (was likely )?(closed|reset|refused)|Socket (unexpectedly )?closed|Broken pipe|Read error|"
    r"timed out|timeout|remote process exited|communicator was aborted|Failed to recv",
    re.IGNORECASE,
)
_GROUP_REMEDIES = {
    r"/dev/shm|shared memory": "Shared memory is full. Start a container with --shm-size=8g or --ipc=host.",
    r"unsupported gloo device|Unable to find (address|interface)": (
        "Name a network interface in GLOO_SOCKET_IFNAME, such as lo on Linux, or use one process."
    ),
    r"EADDRINUSE|[Aa]ddress already in use": "Another job has the port. Give accelerate another --main_process_port.",
    r"out of memory": "End the programs that fill the GPU, which nvidia-smi lists.",
}


class LostPeer(RunError):
    """This process is sound, but another has ended or does not answer."""


class ProcessDied(RunError):
    """Without a word, as when the system ends it for want of memory."""


def launch(count: int, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in `count` new processes that `join` can connect, and return the first one's result.

    Their events are reported here. The stock launchers give no real ranks on a CPU or on Windows.
    """
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    context = multiprocessing.get_context("spawn")
    children: dict[Connection, Any] = {}
    for rank in range(count):
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
        place = place | {"MASTER_PORT": port} if count > 1 else {}  # a lone one has no group
        receiver, sender = context.Pipe(duplex=False)
        children[receiver] = context.Process(
            target=_serve, args=(sender, place, bars.level, function, arguments)
        )
        children[receiver].start()
        sender.close()

    def pass_on(number: int, _: Any) -> None:
        for child in children.values():
            if child.is_alive() and sys.platform != "win32":  # there the console tells them all
                os.kill(child.pid, number)

    try:
        with handling_stop_signals(pass_on):
            outcomes = _outcomes(children)
    finally:
        for child in children.values():
            child.kill()
            child.join()
    # The first cause, and not the others' complaint about it.
    if errors := [outcome for outcome in outcomes.values() if isinstance(outcome, BaseException)]:
        raise min(errors, key=lambda error: isinstance(error, LostPeer))
    return outcomes[0]


def _outcomes(children: dict[Any, Any]) -> dict[int, Any]:
    """Each rank's result or error. Once one has failed, the others have a few seconds."""
    ranks = {receiver: rank for rank, receiver in enumerate(children)}
    outcomes: dict[int, Any] = {}
    give_up = math.inf
    while time.monotonic() < give_up and (waiting := [each for each in ranks if ranks[each] not in outcomes]):
        # By turns, since a dead process's workers may hold its pipe open, and Windows sees no Ctrl-C in a wait.
        ready = wait(waiting, 1)
        for receiver in waiting:
            child = children[receiver]
            if receiver in ready or not child.is_alive():
                try:
                    if not receiver.poll():
                        raise EOFError
                    if not isinstance(message := receiver.recv(), logging.LogRecord):
                        outcomes[ranks[receiver]] = message
                    elif log.isEnabledFor(message.levelno):
                        logging.getLogger(message.name).handle(message)
                except (EOFError, OSError):
                    child.join(_GRACE_SECONDS)
                    outcomes[ranks[receiver]] = ProcessDied(
                        f"Process {ranks[receiver]} died (exit status {child.exitcode}), so the others were ended. "
                        "If it gave no reason, memory may have run out. `detr resume RUN` goes on with a run."
                    )
        if any(isinstance(outcome, BaseException) for outcome in outcomes.values()):
            give_up = min(give_up, time.monotonic() + _GRACE_SECONDS)
    return outcomes


def _serve(
    sender: Connection,
    place: dict[str, int],
    level_of_bars: int,
    function: Callable[..., Any],
    arguments: tuple,
) -> None:
    os.environ.update({name: str(value) for name, value in place.items()}, MASTER_ADDR="127.0.0.1")
    threading.Thread(target=_end_with_parent, daemon=True).start()
    bars.setLevel(level_of_bars)
    for logger in (log, bars):  # in place of any that the user's script added on being imported again
        logger.handlers, logger.propagate = [QueueHandler(SimpleNamespace(put_nowait=sender.send))], False
    try:
        sender.send(function(*arguments))
    except (InputError, RunError, KeyboardInterrupt) as error:
        sender.send(error)
    except Exception:
        sender.send(RunError(f"Process {place.get('RANK', 0)} failed.\n{traceback.format_exc()}"))


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


@contextmanager
def handling_stop_signals(handler: Callable[[int, Any], None]) -> Iterator[None]:
    """Call `handler` on Ctrl-C and SIGTERM. Only the main thread can have handlers."""
    names = ("SIGINT", "SIGTERM", "SIGBREAK") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier or signal.SIG_DFL)


def refuse_unguarded_script() -> None:
    """A spawned process imports the user's script again. Without a guard, that would start a second run."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") == "__mp_main__" and frame.f_code.co_name == "<module>":
            raise SystemExit(
                f"Error: a new process ran {frame.f_code.co_filename} again, up to its call of detr. "
                'Put that call under `if __name__ == "__main__":`.'
            )


@contextmanager
def join(timeout_minutes: float = 30, cpu: bool = False) -> Iterator["PartialState"]:
    """This process's place in its group, under `launch`, under `accelerate launch`, or alone.

    Its device is a GPU of its own, unless there are none or `cpu` is set.
    """
    import torch
    from accelerate import PartialState

    from detr.runtime.devices import choose_device, has_apple_gpu, launcher_asks_for_cpu

    expected = int(os.environ.get("WORLD_SIZE", "1"))
    # Processes cannot share Apple's GPU.
    has_gpu = torch.cuda.is_available() or (expected == 1 and has_apple_gpu())
    cpu = cpu or launcher_asks_for_cpu() or not has_gpu
    if not cpu and int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > max(1, torch.cuda.device_count()):
        raise InputError(
            f"There are more processes than this machine's {torch.cuda.device_count()} GPUs. Start fewer."
        )
    options: dict[str, Any] = {"timeout": timedelta(minutes=timeout_minutes)} if expected > 1 else {}
    if expected > 1 and not cpu and not torch.distributed.is_nccl_available():
        options["backend"] = "gloo"
    threads, wanted_threads = torch.get_num_threads(), _threads(cpu)
    owns_group = expected > 1 and not torch.distributed.is_initialized()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "OMP_NUM_THREADS")  # the threads are set just below
            state = PartialState(cpu=cpu, **options)
        copies = expected if "WORLD_SIZE" in os.environ else int(os.environ.get("SLURM_STEP_NUM_TASKS", "1"))
        if state.num_processes < copies:
            raise InputError(
                f"{copies} copies were started, but they are not connected, and each would believe that it is the "
                "main process. Start one `detr train --processes N`, or one `accelerate launch` on each machine."
            )
        choose_device(state.device)
        torch.set_num_threads(wanted_threads)
        if cpu:
            keep_freed_memory()
        yield state
    except RuntimeError as error:
        if expected > 1 and (
            isinstance(error, torch.distributed.DistError) or _OF_A_GROUP.search(str(error))
        ):
            raise _explained(error) from error
        raise
    else:
        if owns_group:  # not after an error, when it could wait for a process that is gone
            state.wait_for_everyone()
            state.destroy_process_group()
    finally:
        torch.set_num_threads(threads)
        accelerate_internals.reset_state()


def _explained(error: RuntimeError) -> RunError:
    """A failure of gloo or NCCL. NCCL gives its cause last, after lines that are the same for all."""
    text = str(error)
    cause = " ".join(text.partition("Last error:")[2].split()).rstrip(".") or first_line(error)
    for pattern, remedy in _GROUP_REMEDIES.items():
        if re.search(pattern, text):
            return RunError(f"The processes cannot work together ({cause}). {remedy}")
    if _LOST_PEER.search(text):
        return LostPeer(
            f"Another process has ended, or does not answer ({cause}). See its output; "
            "`detr resume RUN` goes on with a run."
        )
    return RunError(f"The processes cannot work together. For NCCL, NCCL_DEBUG=INFO tells more.\n{text}")


def cores() -> int:
    """This process's share of the machine's physical cores."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    physical = min(allowed, psutil.cpu_count(logical=False) or allowed)
    return max(1, physical // int(os.environ.get("LOCAL_WORLD_SIZE", "1")))


def default_workers(cpu: bool) -> int:
    """On a CPU the model needs nearly every core; beside a GPU, loading does."""
    return min(2, cores() // 8) if cpu else max(1, min(8, cores() - 1))


def _threads(cpu: bool) -> int:
    # The launchers set OMP_NUM_THREADS=1 by themselves. Any other setting is the user's.
    asked = os.environ.get("OMP_NUM_THREADS", "")
    launched = accelerate_internals.started_by_its_launcher() or "TORCHELASTIC_RUN_ID" in os.environ
    if asked.isdigit() and int(asked) > launched:
        return int(asked)
    # By the default workers, not data.workers: the thread count changes rounding, and that key must not.
    return max(1, cores() - default_workers(cpu))
