import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from contextlib import closing

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from detr.config import DataConfig
from detr.data.loader import TrainLoader, largest_input
from detr.data.prefetcher import DataPrefetcher
from detr.data.preprocessing import normalise, pad_batch
from detr.data.sampler import shuffle_epoch
from detr.data.synthetic import write_shapes
from detr.errors import InputError, RunError
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import ShortSide
from tests.data.files import load, write_coco
from tests.data.naming import names, refused

SIZE = Preprocessing(ShortSide(64, 106))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def loader_of(
    split, batch_size=2, accumulate=1, processes=1, rank=0, seed=0, workers=0, device="cpu", **keys
):
    shares = {"batch_size": batch_size, "accumulate": accumulate, "processes": processes, "rank": rank}
    return closing(
        TrainLoader(
            split, DataConfig(**keys), SIZE, **shares, seed=seed, epochs=3, device=device, workers=workers
        )
    )


def samples(loader, epoch=0, start_step=0):
    """Each sample without its padding, as values that compare exactly."""
    with loader.epoch(epoch, start_step) as batches:
        return [
            (
                index,
                image[:, :height, :width].cpu().numpy().tobytes(),
                target.boxes.tolist(),
                target.labels.tolist(),
            )
            for batch in batches
            for index, image, (height, width), target in zip(
                batch.indices, batch.images, batch.sizes.tolist(), batch.targets, strict=True
            )
        ]


@given(
    st.lists(st.sampled_from([(3, 4), (4, 3), (9, 16), (1, 1), (1, 50)]), min_size=1, max_size=60),
    st.integers(1, 12),
)
def test_the_plan_loses_no_image_and_repeats_few(shapes, batch):
    plan = shuffle_epoch(np.array(shapes), batch, seed=1, epoch=2)
    assert plan.shape == (-(-len(shapes) // batch), batch)
    assert set(plan.ravel()) == set(range(len(shapes)))
    assert np.bincount(plan.ravel()).max() <= max(2, -(-batch // len(shapes)))


def test_the_plan_groups_shapes_and_changes_with_seed_and_epoch():
    sizes = np.array([(480, 640), (640, 480), (360, 640)])[np.random.default_rng(0).integers(3, size=203)]
    plan = shuffle_epoch(sizes, 8, 0, 0)
    assert sum(len(np.unique(sizes[step], axis=0)) > 1 for step in plan) <= 3
    assert len({shuffle_epoch(sizes, 8, seed, epoch).tobytes() for seed in (0, 1) for epoch in (0, 1)}) == 4


def test_targets_are_fractions_of_the_unpadded_image(tmp_path):
    write_coco(tmp_path)
    with loader_of(load(tmp_path).split("train"), preset="basic") as loader, loader.epoch(0) as batches:
        (batch,) = batches
    target = batch.targets[batch.indices.index(0)]
    torch.testing.assert_close(
        target.boxes, torch.tensor([[0.25, 0.375, 0.25, 0.25], [0.6875, 0.5, 0.375, 0.75]])
    )
    assert (target.labels.tolist(), batch.sizes.tolist()) == ([0, 1], [[53, 106]] * 2)
    assert batch.images.shape == (2, 3, 64, 128)


def test_processes_accumulation_and_batch_size_see_the_same_samples(shapes_split):
    def seen(**shares):
        with loader_of(shapes_split, **shares) as loader:
            assert loader.steps_per_epoch == 6
            return samples(loader, epoch=1)

    expected = seen(batch_size=2)
    assert seen(batch_size=1, accumulate=2) == expected
    assert seen(batch_size=1, processes=2, rank=0) == expected[0::2]
    assert seen(batch_size=1, processes=2, rank=1) == expected[1::2]
    assert seen(batch_size=2, seed=1) != expected


def test_an_epoch_can_start_in_its_middle(shapes_split):
    with loader_of(shapes_split, accumulate=2) as loader:
        assert samples(loader, 1, start_step=2) == samples(loader, 1)[8:]


def test_the_last_epochs_are_plain(shapes_split):
    with (
        loader_of(shapes_split, preset="mosaic", plain_epochs=1) as mixed,
        loader_of(shapes_split, preset="hflip") as plain,
    ):
        assert [samples(mixed, epoch) == samples(plain, epoch) for epoch in range(3)] == [False, False, True]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "method", ["auto", *(pytest.param(m, marks=pytest.mark.slow) for m in ("spawn", "forkserver"))]
)
def test_workers_give_the_same_batches_and_persist(shapes_split, device, method):
    if method not in ("auto", *multiprocessing.get_all_start_methods()):
        pytest.skip(f"this system has no {method}")
    keys = {
        "preset": "strong_album",
        "transforms": ["tests.data.own:Speckle"],
        "collate": "tests.data.own:square",
    }
    before = set(multiprocessing.active_children())
    with loader_of(shapes_split, **keys, device=device) as loader:
        expected = [samples(loader, epoch) for epoch in range(2)]
    assert len({sample[1] for epoch in expected for sample in epoch}) == 24
    with loader_of(shapes_split, **keys, device=device, workers=2, start_method=method) as loader:
        with loader.epoch(2) as batches:
            next(iter(batches))  # a loop that ends early leaves nothing behind for the next
        workers = set(multiprocessing.active_children()) - before
        assert [samples(loader, epoch) for epoch in range(2)] == expected
        assert len(workers) == 2 and set(multiprocessing.active_children()) - before == workers
    for worker in workers:
        worker.join(20)
        assert worker.exitcode == 0


@pytest.mark.parametrize("workers", [0, 1])
def test_loading_leaves_global_state_alone(shapes_split, workers):
    def state():
        return (
            torch.get_rng_state().tolist(),
            str(np.random.get_state()),
            random.getstate(),
            torch.get_num_threads(),
        )

    before = state()
    keys = {"albumentations": [{"name": "GaussNoise"}], "transforms": ["tests.data.own:Speckle"]}
    with loader_of(shapes_split, workers=workers, preset="ssd", **keys) as loader:
        samples(loader)
    assert state() == before


@pytest.mark.parametrize("preset", ["basic", "detr", "lsj", "ssd"])
@pytest.mark.parametrize("batch_size", [1, 3])
def test_largest_size_is_reached_and_not_passed(shapes_split, preset, batch_size):
    with loader_of(shapes_split, batch_size, preset=preset) as loader:
        areas = [batch.images[0, 0].numel() for epoch in range(6) for batch in loader.epoch(epoch)]
    largest = largest_input(shapes_split, DataConfig(preset=preset), SIZE, batch_size)
    assert 0.5 * np.prod(largest) <= max(areas) <= np.prod(largest)
    largest = largest_input(shapes_split, DataConfig(preset=preset, collate="fixed"), SIZE, batch_size)
    with loader_of(shapes_split, batch_size, preset=preset, collate="fixed") as loader:
        assert {batch.images.shape[2:] for batch in loader.epoch(0)} == {largest}


@pytest.mark.parametrize("workers", [0, 1])
def test_an_image_that_breaks_later_is_named_without_a_traceback(tmp_path, workers):
    split = load(write_shapes(tmp_path, train=4, val=0, size=(32, 32))).split("train")
    split.path(2).write_bytes(b"")
    with (
        loader_of(split, workers=workers) as loader,
        pytest.raises(InputError, match=r"000003\.jpg") as error,
    ):
        samples(loader)
    assert "Traceback" not in str(error.value)


@pytest.mark.parametrize(
    ("keys", "kind", "pattern"),
    [
        ({"transforms": ["tests.data.own:fails"]}, ZeroDivisionError, r"(?s)a bug of my own.*\d\.jpg"),
        (
            {"transforms": ["tests.data.own:forgets_to_return"]},
            InputError,
            r"(?=.*\d\.jpg)(?=.*forgets_to_return)",
        ),
        ({"albumentations": [{"name": "RandomCrop", "height": 500, "width": 500}]}, InputError, r"\d\.jpg"),
        ({"transforms": ["tests.data.own:dies"]}, RunError, r"data\.workers"),
    ],
)
def test_a_workers_failure_is_passed_on(shapes_split, keys, kind, pattern):
    with loader_of(shapes_split, workers=1, **keys) as loader, pytest.raises(kind, match=pattern):
        samples(loader)


def test_an_unknown_collate_function_is_refused(shapes_split):
    with refused("data.collate", "stack", "pad", "fixed"):
        loader_of(shapes_split, collate="stack")


@pytest.mark.parametrize("device", DEVICES)
def test_the_prefetcher_keeps_order_passes_errors_on_and_closes(device):
    made = [pad_batch([torch.full((3, 300, 200 + n), n, dtype=torch.uint8)], (320, 320)) for n in range(20)]
    closed = []

    def source():
        try:
            yield from made
            raise InputError("the next one is broken")
        finally:
            closed.append(True)

    seen = []
    with DataPrefetcher(source(), device, SIZE) as batches, pytest.raises(InputError, match="broken"):
        for batch in batches:
            assert batch.images.device.type == batch.sizes.device.type == device
            seen.append(batch.images + 0)
    for images, batch in zip(seen, made, strict=True):
        torch.testing.assert_close(images.cpu(), normalise(batch, SIZE).images)
    with DataPrefetcher(source(), device, SIZE) as batches:
        next(iter(batches))
    assert closed == [True, True]


SCRIPT = """
import signal, sys
from detr.config import DataConfig
from detr.data.datasets import open_dataset
from detr.data.loader import TrainLoader
from detr.structures.preprocessing import Preprocessing
from detr.structures.resize import ShortSide

def main():
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    config = DataConfig(root=sys.argv[1], start_method=sys.argv[2])
    shares = dict(batch_size=2, accumulate=1, processes=1, rank=0, seed=0, epochs=9, device="cpu", workers=2)
    loader = TrainLoader(open_dataset(config).split("train"), config, Preprocessing(ShortSide(32, 53)), **shares)
    for epoch in range(9):
        print(len(list(loader.epoch(epoch))), flush=True)
        if not sys.stdin.readline():
            return loader  # and never close it

if __name__ == "__main__" or sys.argv[3:] == ["unguarded"]:
    kept = main()
"""


def start(folder, *arguments):
    (folder / "script.py").write_text(SCRIPT, encoding="utf-8")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [sys.executable, folder / "script.py", *arguments], **pipes, start_new_session=True
    )


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.skipif(os.name == "nt", reason="needs process groups")
@pytest.mark.parametrize("method", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_outlive_group_signals_but_not_their_parent(tmp_path, shapes_root, method):
    with start(tmp_path, shapes_root, method) as parent:
        try:
            if method == "spawn":  # while they are still importing torch
                while len(psutil.Process(parent.pid).children()) < 3:
                    time.sleep(0.05)
                os.killpg(parent.pid, signal.SIGTERM)
            for number in (signal.SIGINT, signal.SIGTERM):
                assert parent.stdout.readline() == "6\n"
                os.killpg(parent.pid, number)
                print(file=parent.stdin, flush=True)
            assert parent.stdout.readline() == "6\n"
            children = psutil.Process(parent.pid).children()
        finally:
            parent.kill()
    assert len(children) >= 2
    deadline = time.monotonic() + 20
    while not all(map(has_ended, children)):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_loader_left_open_does_not_hold_up_the_exit(tmp_path, shapes_root):
    with start(tmp_path, shapes_root, "auto") as parent:
        assert parent.communicate("", timeout=120) == ("6\n", "")
    assert parent.returncode == 0


@pytest.mark.slow
def test_a_script_without_a_main_guard_is_told_so(tmp_path, shapes_root):
    with start(tmp_path, shapes_root, "spawn", "unguarded") as parent:
        output, errors = parent.communicate("", timeout=120)
    assert output == "" and names(errors, "detr.train", 'if __name__ == "__main__":')
