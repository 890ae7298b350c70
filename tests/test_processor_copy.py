"""Our copy of a transformers image processor gives exactly what the processor gives."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cof_mlflow.classifiers.loaded_model import LoadedModel
from cof_mlflow.classifiers.processor_copy import copy_processor
from cof_mlflow.imaging.region import Patch

torch = pytest.importorskip("torch", minversion="2.9")
transformers = pytest.importorskip("transformers", minversion="5")

PROCESSORS = {
    "convnext": lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 64}),
    "vit": lambda: transformers.ViTImageProcessor(size={"height": 48, "width": 80}),
    "bit": lambda: transformers.BitImageProcessor(size={"shortest_edge": 73}, crop_size={"height": 64, "width": 64}),
}


def with_copy(processor, change=lambda pixels: pixels):
    def process(picture, _=None):
        return change(processor(Image.fromarray(picture), return_tensors="pt")["pixel_values"][0].numpy())

    settings = json.loads(processor.to_json_string())
    return process, copy_processor(LoadedModel(None, "transformers", processor=process, processor_settings=settings))


@pytest.fixture(scope="module", params=PROCESSORS)
def processor_and_copy(request):
    return with_copy(PROCESSORS[request.param]())


@given(st.integers(4, 900), st.integers(4, 900), st.integers(0, 999))
def test_a_processors_copy_gives_its_output_bit_for_bit(processor_and_copy, height, width, seed):
    (process, copy), rng = processor_and_copy, np.random.default_rng(seed)
    image = rng.integers(0, 256, (height, width, 3), np.uint8)
    window = tuple(slice(*np.sort(rng.integers(0, side, 2)) + np.arange(2)) for side in (height, width))
    patch, prepare = Patch(window, 255 - image[window]), copy.preparer(image)
    assert np.array_equal(prepare(patch), process(patch.onto(image)))
    assert np.array_equal(prepare(None), process(image))


@pytest.mark.parametrize("change", [lambda pixels: pixels[::-1], lambda pixels: pixels - pixels.mean()])
def test_a_processor_that_does_more_than_its_settings_say_gets_no_copy(change):
    assert with_copy(PROCESSORS["vit"](), change)[1] is None
