"""Clips that share frames, as a trimmed or re-encoded copy does with its original.

Frames at even steps would differ after trimming. So each clip is described by anchor frames that their content selects:
the extremes of some simple statistics, which stay the extremes of any excerpt that holds them.
"""

import base64

import numpy as np

from foldwise.arrays import Ints, Texts
from foldwise.data.sets import components

ANCHOR_TAG = "file:anchors"
_SIDE = 16
_FRAMES_PER_END = 600
"""Of a longer clip, only so many frames at each end are searched."""
_MIN_CONTRAST = 5.0
"""In grey levels. A frame with a lower standard deviation, as in a fade, is no anchor."""
_MAX_DISTANCE = 2.0
"""The root mean square difference, in grey levels, that encoding one frame twice can leave."""
_MAX_RELATIVE_DISTANCE = 0.1
"""And as a share of the frame's median distance from all anchors, since one device's frames can all be close."""
_MAX_CLIPS = 6
"""A frame that more clips share is a title card."""
_BATCH_SIZE = 512


def encode_anchor_frames(path: str) -> str:
    """Return the anchor frames of a video file, as base64 of uint8 (n_anchors, 16 * 16)."""
    from foldwise.data.stacks.video import Video

    video = Video(path)
    indices = [index for index in range(video.count) if min(index, video.count - 1 - index) < _FRAMES_PER_END]
    frames = np.array(list(video.read_thumbnails(indices, _SIDE))).reshape(-1, _SIDE**2)
    frames = frames[frames.std(axis=1) >= _MIN_CONTRAST]
    if not len(frames):
        return ""
    waves = np.cos(np.pi * np.arange(3)[:, None] * (np.arange(_SIDE) + 0.5) / _SIDE)
    statistics = frames @ np.kron(waves, waves).T  # the nine lowest coefficients of the cosine transform
    anchors = np.unique([0, len(frames) - 1, *statistics.argmin(axis=0), *statistics.argmax(axis=0)])
    return base64.b64encode(frames[anchors].tobytes()).decode()


def link_clips(encoded_anchors: Texts) -> Ints:
    """Return, for each file, the lowest index of those that share a frame with it. Other files have empty anchors."""
    anchors = [np.frombuffer(base64.b64decode(text), np.uint8).reshape(-1, _SIDE**2) for text in encoded_anchors]
    owners = np.repeat(np.arange(len(anchors)), [len(clip_anchors) for clip_anchors in anchors])
    frames = np.concatenate([np.empty((0, _SIDE**2)), *anchors], dtype=np.float32)
    frames = (frames - frames.mean(axis=1, keepdims=True)) / _SIDE
    norms = np.square(frames).sum(axis=1)
    reference_step = max(1, len(frames) // _BATCH_SIZE)
    pairs = []
    for start in range(0, len(frames), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        squared_distances = norms[batch, None] + norms - 2 * frames[batch] @ frames.T
        typical = np.median(squared_distances[:, ::reference_step], axis=1, keepdims=True)
        is_match = squared_distances <= np.minimum(_MAX_DISTANCE**2, _MAX_RELATIVE_DISTANCE**2 * typical)
        for owner, matches in zip(owners[batch], is_match, strict=True):
            if len(clips := np.unique(owners[matches])) <= _MAX_CLIPS:
                pairs += [(owner, clip) for clip in clips]
    return components(len(anchors), np.array(pairs, np.int64).reshape(-1, 2))
