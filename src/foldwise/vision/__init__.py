"""Backbones, augmentation, training and export: the only home of torch."""
