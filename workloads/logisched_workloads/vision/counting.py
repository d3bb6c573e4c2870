"""Share images out over a job array, and gather what each shows."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path

from logisched import Client, InputError, JobClass, Vision, extra

DEFAULT_MODEL = "facebook/detr-resnet-50"
DEFAULT_THRESHOLD = 0.8
MAX_IMAGES = 1_000_000
SHARD_SIZE = 100
"""Enough images to be worth loading the model for, and few enough for the class's time limit."""

PEOPLE = frozenset({"person", "pedestrian", "worker"})
VEHICLES = frozenset({
    "bicycle", "bus", "car", "forklift", "motorbike", "motorcycle", "trailer", "train", "truck",
    "van",
})  # fmt: skip

# With formats that cannot be read, so that such a photo is reported rather than passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff"),
    *(".gif", ".heic", ".heif", ".avif", ".jxl", ".dng"),
)


@dataclass(frozen=True)
class Count:
    """What one image shows. If it could not be counted, `error` says why and counts are None."""

    image: Path
    people: int | None = None
    vehicles: int | None = None
    objects: dict[str, int] = field(default_factory=dict)
    """Everything found, by the model's labels."""
    device: str | None = None
    error: str | None = None


def count_image(image: Path, model: Path, threshold: float = DEFAULT_THRESHOLD) -> Count:
    """Count one image in this process, with the model in this folder."""
    from logisched_workloads.vision.detector import load_detector  # torch is slow to import
    from logisched_workloads.vision.images import open_image

    try:
        picture = open_image(image)
    except InputError as error:
        return Count(image, error=str(error))
    detector = load_detector(model)
    found = detector.detect(picture, threshold)
    people, vehicles = (sum(found[label] for label in kind) for kind in (PEOPLE, VEHICLES))
    return Count(image, people, vehicles, dict(found), detector.device.type)


def count_images(
    client: Client,
    images: Iterable[Path | str],
    job_class: JobClass | None = None,
    *,
    model: Path | str = DEFAULT_MODEL,
    threshold: float = DEFAULT_THRESHOLD,
    shards: int | None = None,
    on_progress: Callable[[int], None] = lambda done: None,
) -> list[Count]:
    """Count images, or folders of them, on the cluster. `model` is a folder or a hub's name."""
    if not 0 < threshold < 1:
        raise InputError(f"The threshold must be between 0 and 1, not {threshold}.")
    if shards is not None and shards < 1:
        raise InputError(f"The number of shards must be 1 or more, not {shards}.")
    paths = find_images(images)
    count = partial(
        count_image, model=fetch_model(model, Path(client.folder, "models")), threshold=threshold
    )
    pack = math.ceil(len(paths) / shards) if shards else SHARD_SIZE
    counts, failure = [], None
    jobs = client.submit_map(job_class or Vision(memory="4G"), count, paths, pack=pack)
    for path, job in zip(paths, jobs, strict=True):
        if error := job.exception():  # the other images keep their counts
            failure = failure or error
            counts.append(Count(path, error=str(error).partition("\n")[0] or repr(error)))
        else:
            counts.append(job.result())
        on_progress(len(counts))
    if failure and all(each.error for each in counts):
        raise failure
    return counts


def find_images(places: Iterable[Path | str]) -> list[Path]:
    """The files named, and the images in and below the folders named, as absolute paths."""
    named = list(map(Path, [places] if isinstance(places, str | Path) else places))
    found: dict[Path, None] = {}
    for place in named:
        below = islice(_images_below(place), MAX_IMAGES + 1) if place.is_dir() else [place]
        found |= dict.fromkeys(path.absolute() for path in below)
        if len(found) > MAX_IMAGES:
            raise InputError(f"There are more images than the limit of {MAX_IMAGES:,}.")
    if not any(path.exists() for path in found):
        raise InputError(f"Found no images in {', '.join(map(str, named[:5])) or 'an empty list'}.")
    return list(found)


def _images_below(top: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:  # or its images would be missing, and nobody would know
        raise InputError(f"Cannot search {error.filename}: {error.strerror}.")

    seen = set()
    for folder, folders, files in os.walk(top, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # links may lead in a circle
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(files):
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                yield Path(folder, name)


def fetch_model(model: Path | str, cache: Path) -> Path:
    """The model's folder. A hub's model is fetched here, once: compute nodes are often offline."""
    if Path(model).is_dir():
        if not (Path(model) / "config.json").exists():
            raise InputError(f"{model} is not a model's folder: it has no config.json.")
        return Path(model).absolute()
    with extra("vision"):
        from huggingface_hub import snapshot_download
    try:
        wanted = ["*.json", "*.safetensors"]  # weights in a pickle could run code
        return Path(snapshot_download(str(model), cache_dir=cache, allow_patterns=wanted))
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(f"{model} is no folder, and the hub did not supply it: {cause}") from None
