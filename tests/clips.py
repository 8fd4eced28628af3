"""Small clips, written with OpenCV or FFmpeg."""

import os
import shutil
import struct
import subprocess

import cv2
import numpy as np
import pytest

os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"  # The writer would print its warnings.

CODECS = {".mp4": "mp4v", ".avi": "MJPG", ".mkv": "mp4v", ".ts": "mpg2"}


def write_clip(path, frames, rate=25):
    """`frames` are RGB arrays, or colours."""
    frames = [np.full((48, 64, 3), frame, np.uint8) if isinstance(frame, tuple) else frame for frame in frames]
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*CODECS[path.suffix]), rate, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(np.ascontiguousarray(frame[..., ::-1]))
    writer.release()
    return path


def blocks(seed, height=48, width=64):
    """A picture that is unlike that of any other seed."""
    cells = np.random.default_rng(seed).integers(0, 256, (height // 8, width // 8, 3), np.uint8)
    return cells.repeat(8, 0).repeat(8, 1)


def with_matrix(path, a, b, c, d):
    """Give an MP4 file a display matrix. That of a phone which is held upright is (0, 1, -1, 0)."""
    content = bytearray(path.read_bytes())
    at = content.rindex(b"tkhd") + 44
    content[at : at + 36] = struct.pack(">9i", a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 2**30)
    path.write_bytes(content)
    return path


needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")
MOVING = "testsrc2=s=96x64:r=30:d=2"
H264 = "-c:v libx264 -pix_fmt yuv420p -g 10 -preset veryfast -threads 1"


def encoded(path, options="", source=MOVING):
    """A clip from FFmpeg's own command. By default it has 60 frames, at 30 a second."""
    subprocess.run(["ffmpeg", "-v", "error", "-f", "lavfi", "-i", source, *options.split(), path], check=True)
    return path
