"""The photos are scikit-image's samples. Their expected counts are model-labelled."""

import json
import os
import shutil
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from logisched import Vision
from logisched.model.errors import InputError
from logisched_workloads.vision import DEFAULT_MODEL, Count, count_images, fetch_model, find_images
from logisched_workloads.vision.images import open_image

PHOTOS = Path(files("skimage"), "data")
PEOPLE_AND_VEHICLES = {
    "astronaut.png": [1, 0],
    "camera.png": [1, 0],
    "coffee.png": [0, 0],
    "motorcycle_left.png": [0, 1],
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    try:
        return fetch_model(DEFAULT_MODEL, tmp_path_factory.mktemp("models"))
    except InputError as error:
        if os.environ.get("CI"):
            raise
        pytest.skip(str(error))


def test_real_photos_are_counted_in_an_array_despite_a_broken_file(mini_cluster, model, tmp_path):
    for name in PEOPLE_AND_VEHICLES:
        shutil.copy(PHOTOS / name, tmp_path)
    (tmp_path / "broken.jpg").write_bytes((PHOTOS / "rocket.jpg").read_bytes()[:5000])

    command = ["logisched", "vision", str(tmp_path), "--model", str(model), "--shards", "2"]
    done = mini_cluster.run([*command, "--json"], check=False)
    assert done.returncode == 3, done.stderr
    counts = {Path(count["image"]).name: count for count in json.loads(done.stdout)}
    broken = counts.pop("broken.jpg")
    assert "truncated" in broken["error"]
    assert broken["people"] is None
    assert {name: [c["people"], c["vehicles"]] for name, c in counts.items()} == PEOPLE_AND_VEHICLES

    tasks = mini_cluster.run("squeue --states=all --array --noheader --format='%K %q %b'").stdout
    assert sorted(tasks.splitlines()) == ["0 vision gres/gpu:1", "1 vision gres/gpu:1"]


def test_a_model_that_does_not_load_fails_the_batch(local_client, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(InputError, match="Cannot load a detector"):
        count_images(local_client, [PHOTOS / "camera.png"], Vision(gpus=0), model=tmp_path)


def test_an_image_that_kills_its_process_costs_that_image_alone(
    local_client, tmp_path, monkeypatch
):
    def count_or_die(image, **_):
        return os._exit(9) if image.name == "b.png" else Count(image, people=1, vehicles=0)

    monkeypatch.setattr("logisched_workloads.vision.counting.count_image", count_or_die)
    for name in ("a.png", "b.png", "c.png", "d.png", "config.json"):
        (tmp_path / name).touch()
    counts = count_images(local_client, [tmp_path], Vision(gpus=0), model=tmp_path, shards=2)
    assert [count.people for count in counts] == [1, None, 1, 1]
    assert "9" in counts[1].error


def test_folders_are_searched_for_images_only(tmp_path):
    (tmp_path / "gate").mkdir()
    (tmp_path / ".thumbnails").mkdir()
    for name in ("gate/B.JPG", "a.png", "notes.txt", "._a.png", ".thumbnails/a.png"):
        (tmp_path / name).touch()
    found = find_images([tmp_path, tmp_path / "a.png", tmp_path / "gone.png"])
    assert found == [tmp_path / name for name in ("a.png", "gate/B.JPG", "gone.png")]
    with pytest.raises(InputError, match="Found no images"):
        find_images([tmp_path / "typo"])


def test_linked_folders_are_searched_once(tmp_path):
    for name in ("yard", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "elsewhere/a.png").touch()
    (tmp_path / "yard/gate").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "yard/loop").symlink_to(tmp_path / "yard")
    assert find_images([tmp_path / "yard"]) == [tmp_path / "yard/gate/a.png"]


def test_a_phone_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("CMYK", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    image = open_image(tmp_path / "a.jpg")
    assert (image.size, image.mode) == ((20, 40), "RGB")


def test_a_photo_is_turned_upright_despite_a_damaged_tag(tmp_path):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 6, "Camera"
    text_for_a_number = exif.tobytes().replace(b"\x01\x0f", b"\x01\x00")
    Image.new("RGB", (40, 20)).save(tmp_path / "a.jpg", exif=text_for_a_number)
    assert open_image(tmp_path / "a.jpg").size == (20, 40)


@pytest.mark.parametrize(
    ("name", "levels", "kind"),
    [
        ("full.png", [0, 13107, 65535], "u2"),
        ("twelve-bit.png", [0, 819, 4095], "u2"),
        ("thermal.tif", [7000, 7200, 8000], ">u2"),
        ("wide.tif", [-500, 0, 2000], "i4"),
        ("celsius.tif", [np.nan, 0.2, 1, 0], "f4"),
    ],
)
def test_deep_grey_is_neither_black_nor_white(tmp_path, name, levels, kind):
    Image.fromarray(np.array([levels], dtype=kind)).save(tmp_path / name)
    assert np.asarray(open_image(tmp_path / name))[0, :3, 0].tolist() == [0, 51, 255]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_text("<html>"), "not a JPEG"),
        (lambda path: Image.new("1", (9000, 8000)).save(path), "larger than 64 megapixels"),
        (lambda path: Image.new("1", (5000, 2)).save(path), "too thin"),
    ],
)
def test_an_unreadable_image_says_why(tmp_path, make, cause):
    make(tmp_path / "a.png")
    with pytest.raises(InputError, match=cause):
        open_image(tmp_path / "a.png")
