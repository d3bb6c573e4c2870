"""A pretrained object detector, on the GPU if the job has one."""

import functools
import re
from collections import Counter
from pathlib import Path
from typing import Any

from logisched import InputError, extra

with extra("vision"):
    import torch
    import transformers
    from PIL import Image
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    from logisched_workloads.devices import use_allocation

_RESNET_DEPTHS = {"resnet50": [3, 4, 6, 3], "resnet101": [3, 4, 23, 3]}


class Detector:
    """Any object detection model that `transformers` can load from a folder."""

    def __init__(self, folder: Path) -> None:
        transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
        self.device = use_allocation()
        try:
            self._model = _load_model(folder).to(self.device).eval()
            self._processor = transformers.AutoImageProcessor.from_pretrained(folder)
        except (OSError, ValueError, ImportError, SafetensorError) as error:
            raise InputError(f"Cannot load a detector from {folder}: {error}") from None

    @torch.inference_mode()
    def detect(self, image: Image.Image, threshold: float) -> Counter[str]:
        """How many objects of each label are found with at least this confidence."""
        inputs = self._processor(images=image, return_tensors="pt").to(self.device)
        [found] = self._processor.post_process_object_detection(self._model(**inputs), threshold)
        names = self._model.config.id2label
        return Counter(names[label].lower() for label in found["labels"].tolist())


load_detector = functools.lru_cache(maxsize=1)(Detector)
"""One load serves all the images of a shard."""


def _load_model(folder: Path) -> Any:
    config = transformers.AutoConfig.from_pretrained(folder)
    backbone = getattr(getattr(config, "backbone_config", None), "backbone", "")
    if config.model_type == "detr" and backbone in _RESNET_DEPTHS and not config.dilation:
        # DETR is published with timm's ResNet, which needs timm and torchvision.
        # transformers has the same network under other names.
        config.backbone_config = transformers.ResNetConfig(depths=_RESNET_DEPTHS[backbone])
        weights = load_file(folder / "model.safetensors")
        model, report = transformers.DetrForObjectDetection.from_pretrained(  # type: ignore[misc]
            None,
            config=config,
            state_dict={
                _without_timm(name): weight
                for name, weight in weights.items()
                if "num_batches_tracked" not in name
            },
            output_loading_info=True,
        )
    else:
        model, report = transformers.AutoModelForObjectDetection.from_pretrained(
            folder, use_safetensors=True, output_loading_info=True
        )
    if missing := report["missing_keys"]:  # transformers would fill them with noise
        raise ValueError(f"{len(missing)} of its weights are missing")
    return model


def _without_timm(name: str) -> str:
    """A weight's name in transformers' own ResNet."""
    pattern = (
        r"model\.backbone\.(?:conv_encoder\.)?model\.(?:layer(\d)\.(\d+)\.)?(\D+?)\.?(\d)\.(\w+)"
    )
    if not (match := re.fullmatch(pattern, name)):
        return name
    stage, block, kind, number, weight = match.groups()
    if kind == "downsample":
        place, is_convolution = "shortcut", number == "0"
    else:
        place, is_convolution = f"layer.{int(number) - 1}", kind == "conv"
    place = (
        f"encoder.stages.{int(stage) - 1}.layers.{block}.{place}" if stage else "embedder.embedder"
    )
    part = "convolution" if is_convolution else "normalization"
    return f"model.backbone.model.{place}.{part}.{weight}"
