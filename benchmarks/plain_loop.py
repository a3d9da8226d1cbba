"""Baselines in plain PyTorch, with nothing from foldwise.

`fits` cross-validates one recipe `--trials` times and refits it, as a careful user's own script would. `bare` repeats
a training step on one batch in memory, and prints images per second.
"""

import argparse
import itertools
import os
import time
from pathlib import Path

import timm
import torch
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold
from torch.nn import functional as F
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, transforms
from torchvision.transforms import v2

BATCH = 32
DEVICE = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def folder(root: Path, size: int, augmented: bool) -> datasets.ImageFolder:
    random = [transforms.RandomResizedCrop(size, (0.7, 1)), transforms.RandomHorizontalFlip(), transforms.RandAugment()]
    normalize = transforms.Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)
    steps = random if augmented else [transforms.Resize((size, size))]
    return datasets.ImageFolder(root, transforms.Compose([*steps, transforms.ToTensor(), normalize]))


def loader(images: Subset | datasets.ImageFolder, training: bool) -> DataLoader:
    workers = 0 if DEVICE.type == "cpu" else min(8, os.cpu_count() or 1)
    options = {"num_workers": workers, "persistent_workers": workers > 0, "pin_memory": DEVICE.type == "cuda"}
    return DataLoader(images, BATCH, shuffle=training, drop_last=training, **options)


def train(images: Subset | datasets.ImageFolder, n_classes: int, options: argparse.Namespace) -> torch.nn.Module:
    model = timm.create_model(options.model, pretrained=True, num_classes=n_classes, drop_rate=0.1).to(DEVICE)
    batches = loader(images, training=True)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, weight_decay=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.epochs * len(batches))
    mix = v2.RandomChoice([v2.MixUp(alpha=0.2, num_classes=n_classes), v2.CutMix(alpha=0.5, num_classes=n_classes)])
    scaler = torch.GradScaler(enabled=DEVICE.type == "cuda")
    for _ in range(options.epochs):
        for batch in batches:
            pixels, targets = mix(*(part.to(DEVICE, non_blocking=True) for part in batch))
            optimizer.zero_grad()
            with torch.autocast(DEVICE.type, enabled=DEVICE.type == "cuda"):
                loss = F.cross_entropy(model(pixels), targets, label_smoothing=0.1)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
    return model.eval()


@torch.no_grad()
def auroc(model: torch.nn.Module, images: Subset | datasets.ImageFolder) -> float:
    scored = [(labels, model(pixels.to(DEVICE)).softmax(dim=1).cpu()) for pixels, labels in loader(images, False)]
    labels, probabilities = map(torch.cat, zip(*scored, strict=True))
    return roc_auc_score(F.one_hot(labels), probabilities)


def fits(options: argparse.Namespace) -> None:
    """Prints each fold's AUROC, and last the test set's if there is one."""
    augmented, clean = (folder(options.data / "train", options.size, each) for each in (True, False))
    folds = list(StratifiedKFold(5, shuffle=True, random_state=0).split(clean.targets, clean.targets))
    for _, (training, held) in itertools.product(range(options.trials), folds):
        print(auroc(train(Subset(augmented, training), len(clean.classes), options), Subset(clean, held)))
    model = train(augmented, len(clean.classes), options)
    if (options.data / "test").exists():
        print(auroc(model, folder(options.data / "test", options.size, False)))


def bare(options: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    model = timm.create_model(options.model, num_classes=2).to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    pixels = torch.randn(BATCH, 3, options.size, options.size).contiguous(memory_format=torch.channels_last)
    ends: list[float] = []
    while len(ends) < 3 or ends[-1] - ends[0] < options.seconds:  # The first step only warms up.
        optimizer.zero_grad()
        F.cross_entropy(model(pixels), torch.arange(BATCH) % 2).backward()
        optimizer.step()
        ends.append(time.perf_counter())
    print(BATCH * (len(ends) - 1) / (ends[-1] - ends[0]))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loop", choices=["fits", "bare"])
    parser.add_argument("--data", type=Path, help="a folder with train/CLASS/, and perhaps test/CLASS/")
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--size", type=int, default=64)
    parser.add_argument("--trials", type=int, default=1)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=15, help="how long the bare loop runs")
    arguments = parser.parse_args()
    {"fits": fits, "bare": bare}[arguments.loop](arguments)
