"""Runs the vision blocks of OWL-ViT or OWLv2, where nearly all of its time goes, with ONNX Runtime."""

from importlib.metadata import version
from typing import Any

import numpy as np

from cof_mlflow._util.errors import CofError, require
from cof_mlflow._util.log import logger
from cof_mlflow._util.onnx_sessions import convert_module, open_session
from cof_mlflow._util.versions import require_version
from cof_mlflow._util.weights import Checkpoint

_MIN_WEIGHTS = 10_000_000
_MAX_ERROR = 1e-4  # As a share of the largest value.
_EXAMPLE_TOKENS = 50


def speed_up_blocks(model: Any, checkpoint: Checkpoint, depth: float) -> Any:
    """Replaces the model's blocks by one converted module, and returns it. Returns None if they stay as they are.

    The model then gives no hidden states. The module's `middle` holds those of the last call, at the share `depth` of
    the blocks. Whether it converts never depends on the images, so that all of them get the same rounding.
    """
    is_large = sum(weights.numel() for weights in model.parameters()) >= _MIN_WEIGHTS
    if model.device.type != "cpu" or not is_large:
        return None
    torch = require("torch", "transformers")
    blocks = getattr(model, model.config.model_type).vision_model.encoder.layers
    middle = round(depth * len(blocks))

    class Original(torch.nn.Module):  # type: ignore[name-defined]
        def __init__(self) -> None:
            super().__init__()
            self.blocks = blocks

        def forward(self, tokens: Any) -> Any:
            states = [tokens]
            for block in self.blocks:
                states.append(block(states[-1], attention_mask=None))
            return states[middle], states[-1]

    class Converted(torch.nn.Module):  # type: ignore[name-defined]
        def forward(self, tokens: Any, *_: Any, **__: Any) -> Any:
            outputs = session.run(None, {session.get_inputs()[0].name: tokens.numpy()})
            self.middle, last = map(torch.from_numpy, outputs)
            return last

    width = model.config.vision_config.hidden_size
    tokens = np.random.default_rng(0).standard_normal((1, _EXAMPLE_TOKENS, width), np.float32)
    original, converted = Original().eval(), Converted()
    try:
        require_version("transformers", "5", "converting it")  # Earlier blocks take and give other things.
        identity = checkpoint.identity, middle, version("transformers")
        graph = convert_module(original, tokens, identity, str(checkpoint.model), free_axis=1)
        session = open_session(graph, torch.get_num_threads())
        with torch.inference_mode():
            shorter = torch.from_numpy(tokens[:, 1:])
            expected = original(shorter)[1]
            if not (converted(shorter) - expected).abs().max() <= _MAX_ERROR * expected.abs().max():
                raise CofError("its converted copy gives other answers")
    except CofError as error:
        logger.info(f"{checkpoint.model} runs as it is, without the faster ONNX Runtime: {error}.")
        return None
    del blocks[:]
    blocks.append(converted)
    return converted
