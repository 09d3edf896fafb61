"""No image both trains and validates."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance

import detr
from detr import InputError
from detr.cli import main
from detr.config import DataConfig
from detr.data.splitting import identifying
from tests.data.files import training_splits, write
from tests.data.naming import names


def photo(seed, width=96):
    patches = np.random.default_rng(seed).integers(256, size=(8, width // 12, 3), dtype=np.uint8)
    return Image.fromarray(patches).resize((width, 96), Image.Resampling.BICUBIC)


def panning(seed, frames, step=2):
    view = photo(seed, 96 + step * frames)
    return [view.crop((step * frame, 0, step * frame + 96, 96)) for frame in range(frames)]


def with_a_speck(picture, x, y):
    picture = picture.copy()
    picture.paste(tuple((level + 128) % 256 for level in picture.getpixel((x, y))), (x, y, x + 7, y + 7))
    return picture


def dataset(root, pictures, labels=lambda name: [1], split="train", box=lambda name: [1, 1, 20, 20]):
    """`pictures` by name; `labels` gives the classes of an image's boxes."""
    images, boxes = [], []
    for number, (name, picture) in enumerate(pictures.items(), 1):
        (root / split / name).parent.mkdir(parents=True, exist_ok=True)
        picture.save(root / split / name)
        images.append({"id": number, "file_name": name, "width": picture.width, "height": picture.height})
        boxes += [{"image_id": number, "category_id": label, "bbox": box(name)} for label in labels(name)]
    categories = [{"id": label, "name": f"class {label}"} for label in (1, 2, 3)]
    write(
        root / "annotations" / f"instances_{split}.json",
        {"images": images, "annotations": boxes, "categories": categories},
    )
    return root


def photos(seeds, name="{}.png"):
    return {name.format(seed): photo(seed) for seed in seeds}


def sides(root, **keys):
    return training_splits(DataConfig(root=str(root), **keys))


def stems(split):
    return {Path(file).stem for file in split.files}


def contents(split):
    return {Path(file).read_bytes() for file in split.files}


def test_copies_of_validation_and_test_images_do_not_train(tmp_path, messages):
    copies = {
        "renamed.png": photo(0),
        "other type.bmp": photo(1),
        "compressed.jpg": photo(2),
        "resized.png": photo(3).resize((150, 131)),
        "image4_jpg.rf.b.png": ImageEnhance.Brightness(photo(4)).enhance(0.6).transpose(Image.ROTATE_90),
        "barn_jpg.rf.b.png": photo(6).rotate(15).crop((10, 10, 90, 90)),
        "of the test.png": photo(20),
    }
    others = {
        "0.png": photo(30),
        "image5_jpg.rf.b.png": photo(31),
        "another scene.png": with_a_speck(photo(1), 40, 40),
    }
    dataset(tmp_path, copies | others)
    dataset(
        tmp_path,
        photos(range(4)) | photos([4, 5], "image{}_jpg.rf.a.png") | photos([6], "barn_jpg.rf.a.png"),
        split="val",
    )
    dataset(tmp_path, photos([20]), split="test")
    train, val = sides(tmp_path)
    assert (stems(train), len(val)) == ({Path(name).stem for name in others}, 7)
    assert any(names(line, 7, "renamed.png") for line in messages)


def test_a_validation_split_that_is_the_training_split_again_is_replaced_by_a_hold_out(tmp_path):
    for split in ("train", "val", "test"):
        dataset(tmp_path, photos(range(12)), split=split)
    train, val = sides(tmp_path)
    assert (len(train), len(val)) == (9, 3) and not contents(train) & contents(val)


def test_a_validation_split_that_holds_the_training_split_keeps_its_other_images(tmp_path):
    dataset(tmp_path, photos(range(12)))
    train, val = sides(dataset(tmp_path, photos(range(18)), split="val"))
    assert (len(train), stems(val)) == (12, set(map(str, range(12, 18))))


def test_two_grainy_shots_of_one_scene_are_no_copies(tmp_path):
    def shot(seed):
        pixels = np.random.default_rng(seed).integers(20, 60, (96, 96, 3), np.uint8)
        pixels[30:50, 30:70] = 220, 70, 50
        return Image.fromarray(pixels)

    dataset(tmp_path, {"again.png": shot(1), "compressed.jpg": shot(0), "other.png": photo(0)})
    assert stems(sides(dataset(tmp_path, {"a.png": shot(0)}, split="val"))[0]) == {"again", "other"}


def camera_trap(root, numbers, split):
    """Every fifth shot has a faint object, and each its own noise."""

    def place(name):
        return [*np.random.default_rng(int(name[:-4])).integers(80, size=2).tolist(), 8, 8]

    pictures = {}
    for number in numbers:
        levels = np.asarray(photo(0), float) + np.random.default_rng(number).normal(0, 1, (96, 96, 3))
        x, y, *_ = place(f"{number}.png")
        levels[y : y + 8, x : x + 8] += 0 if number % 5 else 15
        pictures[f"{number}.png"] = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    return dataset(root, pictures, lambda name: [] if int(name[:-4]) % 5 else [1], split, place)


def test_a_fixed_cameras_other_shots_are_no_copies(tmp_path):
    camera_trap(tmp_path, range(60), "train")
    train, val = sides(camera_trap(tmp_path, range(59, 80), "val"))
    assert (stems(train), len(val)) == (set(map(str, range(59))), 21)


def test_a_camera_traps_hold_out_has_empty_shots_and_others(tmp_path):
    train, val = sides(camera_trap(tmp_path, range(100), "train"))
    assert len(train) + len(val) == 100 and 0 < (val.box_counts() > 0).sum() < len(val)


@pytest.mark.parametrize("by_a_model", [False, True])
def test_a_clip_stays_on_one_side_across_joined_datasets(tmp_path, by_a_model):
    clips = [panning(clip, 8) for clip in range(10)]
    for odd in (0, 1):
        frames = {f"{clip}_{n}.png": own[n] for clip, own in enumerate(clips) for n in range(odd, 8, 2)}
        dataset(tmp_path / str(odd), frames)
    if by_a_model:
        write(tmp_path / "1" / "least_sure.csv", "image,doubt,found,source\n")
    both = training_splits(DataConfig(root=[str(tmp_path / "0"), str(tmp_path / "1")]))
    train, val = ({stem.partition("_")[0] for stem in stems(side)} for side in both)
    assert val and not train & val and len(train | val) == 10


def test_copies_and_near_copies_stay_on_one_side(tmp_path):
    forms = {
        "same": lambda picture: picture,
        "darker": lambda picture: ImageEnhance.Brightness(picture).enhance(0.7),
        "mirrored": lambda picture: picture.transpose(Image.FLIP_LEFT_RIGHT),
        "cropped": lambda picture: picture.crop((2, 2, 96, 95)),
    }
    numbers = iter(np.random.default_rng(0).permutation(1000))
    pictures = {
        f"{next(numbers)}-{seed}.jpg": form(photo(seed)) for seed in range(25) for form in forms.values()
    }
    train, val = (
        {stem.partition("-")[2] for stem in stems(side)} for side in sides(dataset(tmp_path, pictures))
    )
    assert val and not train & val


@pytest.mark.parametrize(("clips", "step"), [(2, 2), (3, 2), (10, 2), (6, 7)])
def test_a_clip_stays_on_one_side(tmp_path, clips, step):
    """Frames 7 pixels apart are too unlike to be joined without their numbers."""
    pictures = {
        f"{clip}_{frame:03}.png": picture
        for clip in range(clips)
        for frame, picture in enumerate(panning(clip, 24, step))
    }
    train, val = (
        {stem.partition("_")[0] for stem in stems(side)} for side in sides(dataset(tmp_path, pictures))
    )
    assert val and not train & val


@pytest.mark.parametrize("kind", ["moving", "still", "shuffled"])
def test_of_a_single_clip_one_stretch_is_held_out(tmp_path, kind):
    frames = panning(0, 60) if kind != "shuffled" else panning(0, 60, 4)[:30]
    if kind == "still":
        frames = [photo(0) for _ in frames]
        for number, frame in enumerate(frames):
            frame.putpixel((number, 0), (0, 0, 0))
    if kind == "shuffled":  # a fade, so that its ends are plain
        frames = [Image.blend(photo(0), photo(1), number / 59) for number in range(60)]
    numbers = np.random.default_rng(0).permutation(60) if kind == "shuffled" else np.arange(60)
    train, val = sides(
        dataset(tmp_path, {f"{name}.png": frame for name, frame in zip(numbers, frames, strict=True)})
    )
    held = np.flatnonzero(np.isin(numbers, list(map(int, stems(val))))).tolist()
    assert held in (list(range(10)), list(range(50, 60))) and len(train) >= 40


def test_the_shots_of_a_fixed_camera_are_no_clip(tmp_path):
    rng, pictures = np.random.default_rng(0), {}
    for number in range(60):
        pictures[f"{number}.png"] = picture = photo(0)
        for seed in rng.integers(1, 10**6, 3):
            picture.paste(photo(seed).resize((14, 14)), tuple(rng.integers(82, size=2).tolist()))
    train, val = sides(dataset(tmp_path, pictures))
    held = sorted(map(int, stems(val)))
    assert len(train) + len(val) == 60 and 10 <= len(held) <= 12 and held[-1] - held[0] > 30


def test_the_hold_out_survives_renaming_converting_and_more_images(tmp_path):
    train, val = sides(dataset(tmp_path / "first", photos(range(120), "scene{}/rgb.png")))
    assert 10 <= len(val) <= 24 and len(train) + len(val) == 120
    renamed = {f"IMG_{seed * 77 % 120}.png": photo(seed) for seed in reversed(range(120))}
    assert contents(sides(dataset(tmp_path / "renamed", renamed))[1]) == contents(val)
    assert (
        main(["data", "convert", str(tmp_path / "first"), "-o", str(tmp_path / "yolo"), "--format", "yolo"])
        == 0
    )
    assert contents(sides(tmp_path / "yolo")[1]) == contents(val)
    assert not contents(sides(dataset(tmp_path / "more", photos(range(300))))[1]) & contents(train)


@settings(max_examples=20)
@given(
    st.lists(st.lists(st.integers(1, 3), max_size=3), min_size=2, max_size=14),
    st.sampled_from(["auto", 0.1, 0.6]),
)
def test_every_class_keeps_a_box_and_validation_has_one(tmp_path_factory, labels, share):
    root = dataset(
        tmp_path_factory.mktemp("few"), photos(range(len(labels))), lambda name: labels[int(name[:-4])]
    )
    counts = np.array([[own.count(label) for label in (1, 2, 3)] for own in labels])
    if not any(own.any() and ((own < counts.sum(0)) | (own == 0)).all() for own in counts):
        with pytest.raises(InputError):
            sides(root, hold_out=share)
        return
    train, val = sides(root, hold_out=share)
    assert val.class_counts().any() and len(train) + len(val) == len(labels)
    assert ((train.class_counts() > 0) == counts.any(0)).all()


def test_a_tiny_set_gives_a_quarter(tmp_path):
    assert [len(side) for side in sides(dataset(tmp_path, photos(range(20))))] == [15, 5]


def test_results_are_scored_on_the_held_out_images(tmp_path):
    val = sides(dataset(tmp_path / "data", photos(range(20))))[1]
    rows = [{"image_id": int(own), "category_id": 1, "bbox": [1, 1, 20, 20], "score": 1} for own in val.ids]
    figures = detr.evaluate(data=tmp_path / "data", results=write(tmp_path / "found.json", rows))
    assert (figures["images"], figures["AP"]) == (5, pytest.approx(1))


def test_identities_are_cached_until_a_file_changes(tmp_path, monkeypatch):
    def reads():
        read.clear()
        return contents(sides(root)[1]), len(read)

    read, identity, root = [], identifying._identity, dataset(tmp_path / "data", photos(range(20)))
    monkeypatch.setattr(identifying, "_identity", lambda *given: read.append(1) or identity(*given))
    held, _ = reads()
    monkeypatch.setattr(identifying, "_CACHED_FROM", 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert [reads(), reads()] == [(held, 20), (held, 0)]
    shutil.copyfile(root / "train" / "0.png", root / "train" / "1.png")
    held, count = reads()
    assert count == 1
    next((tmp_path / "cache").rglob("*.npz")).write_bytes(b"PK\3\4 cut short")
    assert reads() == (held, 20)
    monkeypatch.setenv("XDG_CACHE_HOME", str(root / "train" / "0.png"))
    assert reads() == (held, 20)
