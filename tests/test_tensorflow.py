import keras
import mlflow
import numpy as np
import pytest
import tensorflow as tf
from mlflow.models import infer_signature
from scenes import PLANTED, SIDE, corner_weights, flips, planted_flips
from untracked import untracked_run

WEIGHTS = corner_weights().reshape(-1, 1)


def corner_network():
    layers = [keras.layers.Flatten(), keras.layers.Dropout(0.5), keras.layers.Dense(1, "sigmoid", use_bias=False)]
    network = keras.Sequential([keras.Input((SIDE, SIDE, 3)), *layers])
    network.set_weights([WEIGHTS])
    return network


class CornerModule(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec((None, SIDE, SIDE, 3))])
    def __call__(self, batch):
        return tf.reshape(batch, (-1, len(WEIGHTS))) @ np.hstack([0 * WEIGHTS, WEIGHTS])


@pytest.mark.parametrize(
    ("flavour", "build", "options"),
    [
        ("keras", corner_network, {}),
        ("keras", corner_network, {"save_exported_model": True}),
        ("tensorflow", corner_network, {}),
        ("tensorflow", CornerModule, {}),
    ],
)
def test_keras_and_tensorflow(flavour, build, options, data):
    signed = options or build is CornerModule
    signature = infer_signature(np.zeros((1, SIDE, SIDE, 3), np.float32)) if signed else None
    with mlflow.start_run():
        logged = getattr(mlflow, flavour).log_model(
            build(), name="model", signature=signature, pip_requirements=["keras"], **options
        )
    explanation = untracked_run(
        logged.model_uri, data, **PLANTED, no_controls=True, preprocess="unit", classes="folders"
    )
    assert flips(explanation) == planted_flips()
    assert explanation.images["original_score"].tolist() == pytest.approx([1 / (1 + np.exp(-3.2))] * 8, abs=1e-4)
