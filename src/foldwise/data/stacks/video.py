"""Video files, through PyAV."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter
from PIL import Image

from foldwise.data.intensity import Pixels
from foldwise.data.limits import check_pixels
from foldwise.errors import UserError

_OPTIONS = {"format_whitelist": "mov,avi,matroska,asf,mpeg,mpegts,mpegvideo"}
"""A playlist that is named like a video would make FFmpeg open other files and addresses."""
_EARLY = 30
_FAR = 300
"""A frame that lies further ahead than this is reached by a jump to the key frame before it."""


class Video:
    def __init__(self, path: str) -> None:
        self.path = path
        with self._opened() as file:
            stream = file.streams.video[0]
            check_pixels(stream.codec_context.width, stream.codec_context.height)
            self.tags = {"file:format": f"video {stream.codec_context.name}"}
            times = [packet.pts for packet in file.demux(stream) if packet.size and not packet.is_discard]
        if not times:
            raise UserError("a video without frames")
        self.count = len(times)
        self._times = sorted(time for time in times if time is not None)

    @property
    def typical(self) -> int:
        """Past any fade-in, and quick to reach."""
        return min(self.count // 2, _EARLY)

    def read_frames(self, indices: Sequence[int]) -> Iterator[Image.Image]:
        return (frame.to_image().rotate(frame.rotation, expand=True) for frame in self._decode_frames(indices))

    def read_thumbnails(self, indices: Sequence[int], side: int) -> Iterator[Pixels]:
        """Yield these frames in grey, as (side, side)."""
        reformatter = VideoReformatter()
        for frame in self._decode_frames(indices):
            yield reformatter.reformat(frame, side, side, "gray", interpolation="AREA").to_ndarray().astype(np.uint8)

    def _decode_frames(self, indices: Sequence[int]) -> Iterator[av.VideoFrame]:
        with self._opened() as file:
            stream, timed = file.streams.video[0], len(set(self._times)) == self.count
            frames, at, frame = file.decode(stream), -1, None
            for index in indices:
                if timed and index - at > _FAR:
                    file.seek(self._times[index], stream=stream)
                    later = (
                        candidate for candidate in file.decode(stream) if (candidate.pts or 0) >= self._times[index]
                    )
                    frames, at = later, index - 1
                for _ in range(index - at):
                    frame = next(frames, frame)  # A codec may hold back its last frames.
                if frame is None:
                    raise UserError("none of the video's frames can be decoded")
                at = index
                yield frame

    @contextmanager
    def _opened(self) -> Iterator[InputContainer]:
        try:
            with open(self.path, "rb") as raw, av.open(raw, "r", options=_OPTIONS) as file:  # noqa: PTH123
                if not file.streams.video:
                    raise UserError("the file holds no video")
                yield file
        except av.FFmpegError as error:
            raise UserError(f"a damaged or unsupported video ({error.strerror}); export it again as MP4") from error
