"""Count people and vehicles in dock and yard images, sharded over a job array."""

from logisched_workloads.vision.counting import (
    DEFAULT_MODEL,
    Count,
    count_image,
    count_images,
    fetch_model,
    find_images,
)

__all__ = ["DEFAULT_MODEL", "Count", "count_image", "count_images", "fetch_model", "find_images"]
