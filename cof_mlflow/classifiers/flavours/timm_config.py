"""Reads the data configuration that timm keeps on a network."""

from __future__ import annotations

from typing import Any


def timm_input(module: Any, shape: tuple[int | None, ...] | None) -> dict[str, Any]:
    """Arguments for a `LoadedModel`. `shape` is that of the model's signature, if it has one.

    A module around a timm network may scale or resize by itself, so only the filter is taken from inside one.
    """
    config: dict[str, Any] = next(filter(None, (getattr(one, "pretrained_cfg", {}) for one in module.modules())), {})
    # timm's `bilinear` is Pillow's, which antialiases.
    found = {"interpolation": name} if (name := config.get("interpolation")) in ("bicubic", "nearest") else {}
    channels = next((weights.shape[1] for weights in module.parameters() if weights.ndim == 4), None)
    if not getattr(module, "pretrained_cfg", None) or channels != len(config.get("mean", ())):
        return found
    stated: dict[str, Any] = {"mean": list(config["mean"]), "std": list(config["std"])}
    size = shape[1:] if shape and len(shape) == 3 and None not in shape else config["input_size"][1:]
    resized = tuple(int(side / (config.get("crop_pct") or 0.875)) for side in size)  # type: ignore[operator]
    mode = config.get("crop_mode") or "center"
    if resized >= tuple(size) and (mode == "squash" or (mode == "center" and size[0] == size[1])):
        stated |= {"resize": resized if mode == "squash" else resized[0], "crop": tuple(size)}
    return found | {"own_settings": stated}
