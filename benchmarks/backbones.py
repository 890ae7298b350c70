"""Classifiers made of a linear head on a frozen pretrained backbone, which learn a planted cue in seconds."""

import functools
from collections.abc import Callable

import numpy as np
import timm
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from transformers import AutoModel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Features = Callable[[np.ndarray], np.ndarray]
_MEAN, _STD = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1), torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
# Half precision doubles the speed on processors that have it.
_HALF_PRECISION = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()


def normalised(images: np.ndarray) -> torch.Tensor:
    return (torch.from_numpy(images).to(DEVICE).permute(0, 3, 1, 2) / 255 - _MEAN.to(DEVICE)) / _STD.to(DEVICE)


@functools.cache
def backbone(name: str) -> Features:
    """The mean and the maximum of every stage of `resnet18`, or of the last patch features of `dinov2`."""
    if name == "resnet18":
        stages = (
            timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True, features_only=True).eval().to(DEVICE)
        )
    else:
        network = AutoModel.from_pretrained("facebook/dinov2-small").eval().to(DEVICE)

    @torch.inference_mode()
    @torch.autocast(DEVICE, torch.bfloat16, _HALF_PRECISION)
    def features(images: np.ndarray) -> np.ndarray:
        parts = []
        for batch in normalised(images).split(32):
            if name == "resnet18":
                maps = [stage.flatten(2) for stage in stages(batch)[1:]]
            else:
                maps = [network(batch).last_hidden_state.transpose(1, 2)]
            parts.append(torch.cat([pooled for one in maps for pooled in (one.mean(2), one.amax(2))], 1))
        return torch.cat(parts).float().cpu().numpy()

    return features


def fine_tune(images: np.ndarray, classes: np.ndarray, seed: int) -> Callable[[np.ndarray], np.ndarray]:
    return predictor(fine_tuned(images, classes, seed))


def fine_tuned(images: np.ndarray, classes: np.ndarray, seed: int) -> torch.nn.Module:
    """Trains all of a pretrained ResNet-18 for three epochs."""
    torch.manual_seed(seed)
    network = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=int(classes.max()) + 1)
    network = network.to(DEVICE, memory_format=torch.channels_last)
    optimiser, targets = torch.optim.AdamW(network.parameters(), 5e-4), torch.from_numpy(classes).to(DEVICE)
    for batch in torch.cat([torch.randperm(len(images)) for _ in range(3)]).split(20):
        optimiser.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, _HALF_PRECISION):
            loss = torch.nn.functional.cross_entropy(network(normalised(images[batch.numpy()])), targets[batch])
        loss.backward()
        optimiser.step()
    return network.eval()


def predictor(network: torch.nn.Module) -> Callable[[np.ndarray], np.ndarray]:
    """A function from pictures to probabilities."""

    @torch.inference_mode()
    def predict(batch: np.ndarray) -> np.ndarray:
        return torch.cat([network(part) for part in normalised(batch).split(32)]).softmax(1).cpu().numpy()

    return predict


def train_head(features: Features, images: np.ndarray, classes: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function from pictures to class probabilities."""
    head = make_pipeline(StandardScaler(), LogisticRegression(C=0.05, max_iter=300)).fit(features(images), classes)
    return lambda batch: head.predict_proba(features(batch))
