"""A timed run ends on time at any speed, and can be repeated whatever the clock did to it."""

from itertools import pairwise
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import detr
from detr.config import TrainConfig, read_config
from detr.optimization import Schedule
from detr.training.planning.clock import Clock, Deadline
from tests.training.runs import assert_same_end, checkpoints, config_for, entries

SECONDS, STEP, EVALUATION, EPOCH = 900, 0.3, 25, 150


def simulated(slowness, caching=0):
    """The seconds and the schedule of a run on a machine that is `slowness(time)` times as slow as it was timed."""
    time, interval = SimpleNamespace(now=0.0), 8 * EPOCH

    def evaluations(step, length):
        return 1 + max(0, (length - 1 - interval // 2) // interval - step // interval)

    deadline = Deadline(
        end=SECONDS, seconds=SECONDS, step=STEP, evaluation=EVALUATION, fewest_steps=10, most_steps=10**6
    )
    clock = Clock(deadline, EPOCH, evaluations, now=lambda: time.now)
    config = TrainConfig(lr=1, schedule="linear", decay_at=[0.3], warmup_steps=30)
    schedule, step, rates = Schedule(config, 2800, 4), 0, []
    while step < schedule.total_steps:
        if (length := clock.length(step, schedule.total_steps)) != schedule.total_steps:
            schedule = schedule.changed(step + 1, length, EPOCH)
        rates.append(schedule.learning_rate(step))
        time.now += (STEP + caching * (step < EPOCH)) * slowness(time.now)
        step += 1
        clock.stepped(step)
        if step == schedule.total_steps or (
            step % interval == 0 and evaluations(step - 1, schedule.total_steps) > 1
        ):
            time.now += EVALUATION * slowness(time.now)
            clock.evaluated()
    return time.now, schedule, rates


@given(usual=st.floats(0.5, 2), middle=st.floats(1, 8), caching=st.floats(0, 1.2))
def test_a_run_ends_on_time_with_its_decay_complete(usual, middle, caching):
    seconds, schedule, rates = simulated(lambda now: usual * (middle if 300 < now < 600 else 1), caching)
    assert 0.97 < seconds / SECONDS < 1.02
    assert rates[-1] < 0.05 and all(later <= rate for rate, later in pairwise(rates[100:]))
    assert len(schedule.config.course) < 100
    assert [schedule.learning_rate(step) for step in range(len(rates))] == rates
    assert round(schedule.config.epochs * EPOCH) == len(rates)


def test_a_machine_that_keeps_its_speed_keeps_its_length():
    assert simulated(lambda now: 1)[1].total_steps == pytest.approx(2830, abs=40)


def test_a_course_is_void_with_other_epochs():
    plain = TrainConfig(schedule="linear", decay_at=[0.3])
    steered = Schedule(plain, 100, 4).changed(50, 60, 10).config
    assert Schedule(steered, 60, 4).learning_rate(55) == Schedule(plain, 100, 4).learning_rate(75)
    assert Schedule(steered, 500, 4).learning_rate(55) == Schedule(plain, 500, 4).learning_rate(55)


@pytest.fixture
def steered(few_shapes, tmp_path, monkeypatch):
    """Starts a run of 10 steps, 4 an epoch, which the clock lengthens to 21 and then cuts to 15."""
    monkeypatch.setattr(Clock, "length", lambda self, step, planned: {2: 21, 11: 15}.get(step, planned))
    keys = {"train.schedule": "linear", "train.decay_at": [0.1], "train.keep_checkpoints": 9}
    keys |= {"data.preset": "mosaic", "data.plain_epochs": 2}
    config = config_for(few_shapes, tmp_path / "run", keys)
    return lambda more=None: detr.train(config, {"train.minutes": 0.001} | (more or {}))


def test_the_config_of_a_steered_run_repeats_it_exactly(steered, tmp_path):
    result = steered()
    config = read_config(result.folder / "config.yaml").train
    assert (result.steps, config.epochs, config.course) == (15, 3.75, [[0, 10], [3, 21], [12, 15]])
    detr.train(result.folder / "config.yaml", {"train.output_dir": tmp_path / "again"})
    assert_same_end(result.folder, tmp_path / "again")
    assert entries(result.folder, "AP") == entries(tmp_path / "again", "AP")


@pytest.mark.parametrize("by_folder", [False, True])
def test_a_resume_keeps_the_course_of_its_checkpoint(steered, tmp_path, capsys, by_folder):
    folder = steered().folder
    for later in checkpoints(folder):  # as if it had been killed before it saved again
        if int(later.stem.partition("-")[2]) > 8:
            later.unlink()
    resumed = detr.train(folder) if by_folder else steered({"train.resume": True})
    assert resumed.steps == 21 and " exact" not in "".join(capsys.readouterr())
    detr.train(folder / "config.yaml", {"train.output_dir": tmp_path / "again", "train.resume": False})
    assert_same_end(folder, tmp_path / "again")
