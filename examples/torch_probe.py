"""A linear layer on a frozen ImageNet ResNet-18, trained on a folder of class subfolders."""

from pathlib import Path

import common
import timm
import torch
import torch_cnn
from torch import nn

BACKBONE, _SIDE = "timm/resnet18.a1_in1k", 224


class _Backbone(nn.Module):
    """Normalises for itself, because MLflow cannot export torchvision's `Normalize`."""

    def __init__(self) -> None:
        super().__init__()
        self.resnet = timm.create_model(f"hf_hub:{BACKBONE}", pretrained=True, num_classes=0)
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(self.resnet.pretrained_cfg[name]).view(3, 1, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.resnet((images - self.mean) / self.std)


def train(folder: Path, *, seed: int = 0, epochs: int = 12) -> torch_cnn.Trained:
    classes = list(common.by_class(folder))
    images, ids = common.load(folder, _SIDE, classes)
    backbone = _Backbone().eval()
    features = torch_cnn.outputs(backbone, images)
    torch.manual_seed(seed)
    head = nn.Linear(features.shape[1], len(classes))
    torch_cnn.fit(head, features, torch.from_numpy(ids), epochs)
    return torch_cnn.Trained(nn.Sequential(backbone, head).eval(), classes, _SIDE)


def registered(name: str, folder: Path, **options: int) -> str:
    """Train and register, unless the registry has a version from the same pictures, options and code."""
    recipe = folder, repr(sorted(options.items())), Path(__file__), Path(torch_cnn.__file__)
    return common.register_once(name, lambda: torch_cnn.register(train(folder, **options), name), *recipe)
