import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.transforms import v2

from foldwise.settings import Recipe
from foldwise.targets import target_of
from foldwise.vision import augment
from foldwise.vision.randaugment import RandAugment, operations

SPACE = v2.RandAugment._AUGMENTATION_SPACE


def pictures(n=4, size=24):
    """Each has its own range, so that an operation which pooled the batch would show."""
    torch.manual_seed(0)
    return (torch.rand(n, 3, size, size) * torch.linspace(90, 240, n).view(n, 1, 1, 1) + 10).byte()


@pytest.mark.parametrize("magnitude", [0, 4, 9, 15])
@pytest.mark.parametrize("name", SPACE)
def test_each_operation_matches_torchvision(name, magnitude):
    images, reference = pictures(), v2.RandAugment()
    levels, signed = SPACE[name]
    level = 0.0 if levels(31, 24, 24) is None else float(levels(31, 24, 24)[magnitude])
    for edit, sign in zip(operations(magnitude, 24, "cpu")[name], (1, -1) if signed else (1,), strict=True):
        expected = [
            reference._apply_image_or_video_transform(
                image, name, sign * level, reference.interpolation, reference._fill
            )
            for image in images
        ]
        rounding = int(name in ("Brightness", "Color", "Contrast", "Sharpness"))
        torch.testing.assert_close(edit(images), torch.stack(expected), rtol=0, atol=rounding)
    assert torch.equal(images, pictures())


def test_each_image_draws_its_own_operation_and_all_are_equally_likely():
    randaugment, images = RandAugment(15, 24, "cpu"), pictures(4)[2:].repeat(700, 1, 1, 1)
    edited = randaugment(images, np.random.default_rng(0))
    counts = [
        sum(int((edited == edit(images[:2]).repeat(700, 1, 1, 1)).flatten(1).all(dim=1).sum()) for edit in edits)
        for edits in randaugment.operations.values()
    ]
    assert sum(counts) == 1400
    assert 65 < min(counts) <= max(counts) < 135


def test_crops_and_flips_match_torchvision():
    images = pictures(3)
    starts, extents = np.array([[0.25, 0.5], [1, 0], [0, 1]]), np.array([[0.5, 0.375], [-1, 1], [1, -1]])
    box, mirrored, upturned = augment.crop(images, starts, extents)
    expected = v2.functional.resized_crop(images[0], 12, 6, 9, 12, [24, 24], antialias=False)
    # At the rim, ours blends in the pixels beyond the box, where torchvision repeats the edge.
    torch.testing.assert_close(box[:, 1:-1, 1:-1], expected[:, 1:-1, 1:-1], rtol=0, atol=1)
    assert torch.equal(mirrored, v2.functional.horizontal_flip(images[1]))
    assert torch.equal(upturned, v2.functional.vertical_flip(images[2]))


@given(smallest=st.floats(0.01, 1), flip=st.sampled_from(["none", "horizontal", "both"]))
def test_crops_stay_inside_keep_enough_and_flip_only_as_asked(smallest, flip):
    starts, extents = augment.draw_boxes(200, smallest, flip, np.random.default_rng(0))
    assert np.abs(np.array([starts, starts + extents]) - 0.5).max() < 0.5 + 1e-9
    assert np.abs(extents.prod(axis=1)).min() > smallest - 1e-9
    assert (extents < 0).any(axis=0).tolist() == [flip != "none", flip == "both"]


@pytest.mark.parametrize(("mixup", "cutmix", "pasted_share"), [(1, 0, 0), (0, 1, 1), (1, 1, 0.5)])
def test_mixed_labels_follow_the_mixed_pixels(mixup, cutmix, pasted_share):
    labels = torch.arange(400) % 2
    images = (255 * labels).byte().view(-1, 1, 1, 1).expand(-1, 3, 16, 16)
    mixed, targets = augment.mix(images, torch.eye(2)[labels], mixup, cutmix, np.random.default_rng(0))
    torch.testing.assert_close(mixed.mean(dim=(1, 2, 3)) / 255, targets[:, 1])
    assert len(targets[:, 1].unique()) > 50
    assert (mixed % 255 == 0).flatten(1).all(dim=1).float().mean() == pytest.approx(pasted_share, abs=0.08)


def test_targets_give_torchs_smoothed_loss_and_balance_the_classes():
    labels, logits = np.array([0, 0, 0, 2]), torch.randn(4, 3)
    loss = torch.nn.functional.cross_entropy
    smoothed = torch.tensor(target_of("abc").goals(labels, 0.2, balanced=False))
    torch.testing.assert_close(loss(logits, smoothed), loss(logits, torch.tensor(labels), label_smoothing=0.2))
    assert target_of("abc").goals(labels, 0, balanced=True).sum(axis=0) == pytest.approx([2, 0, 2])


@given(n=st.integers(2, 50), batch_size=st.integers(2, 40))
def test_an_epoch_has_every_image_once_with_its_label_in_even_batches(toy, n, batch_size):
    fit = toy.fit(n, randaugment_ops=0, mixup=0, cutmix=0, label_smoothing=0)
    recipe = Recipe(size=32, batch_size=batch_size, crop=1, flip="none")
    batches = toy.batches(fit, recipe)
    epoch = list(batches)
    sizes = [len(images) for images, *_ in epoch]
    assert len(sizes) == len(batches)
    assert max(2, max(sizes) - 1) <= min(sizes) <= max(sizes) <= max(batch_size, 3)
    seen = [
        (image.permute(1, 2, 0).byte().numpy().tobytes(), int(target.argmax()))
        for batch in epoch
        for image, target in zip(*batch[:2], strict=True)
    ]
    assert sorted(seen) == sorted(zip(map(np.ndarray.tobytes, toy.images[:n]), toy.labels[:n], strict=True))


def test_each_epoch_is_augmented_afresh(toy):
    fit = toy.fit(8)
    batches = toy.batches(fit, Recipe(size=32))
    first, second = ({image.numpy().tobytes() for images, *_ in batches for image in images} for _ in range(2))
    assert not first & second
