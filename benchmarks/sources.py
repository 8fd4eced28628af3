"""The benchmarks' data: from a folder that the user gives, or downloaded and checked."""

import tarfile
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pooch

from kcnn.files import cache_folder

MNIST_URL = "https://storage.googleapis.com/cvdf-datasets/mnist/"  # The mirror of the Common Visual Data Foundation.
MNIST_FILES = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}
CALTECH_URL = "https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip"
CALTECH_HASH = "md5:3138e1922a9193bfa496528edbbc45d0"


@dataclass
class Sources:
    root: Path | None
    """A folder that holds mnist/ and caltech101/."""

    @cached_property
    def mnist(self) -> Path:
        if self.root:
            return self.root / "mnist"
        folder = cache_folder() / "downloads" / "mnist"
        for name, checksum in MNIST_FILES.items():
            pooch.retrieve(MNIST_URL + name, checksum, name, folder)
        return folder

    @cached_property
    def caltech101(self) -> Path:
        if self.root:
            return self.root / "caltech101"
        folder = cache_folder() / "downloads"
        images = folder / "caltech101" / "101_ObjectCategories"
        if not images.exists():
            names = pooch.retrieve(CALTECH_URL, CALTECH_HASH, "caltech-101.zip", folder, pooch.Unzip())
            with tarfile.open(next(n for n in names if Path(n).name == "101_ObjectCategories.tar.gz")) as archive:
                archive.extractall(folder / "unpacking", filter="data")
            (folder / "unpacking").rename(images.parent)
        return images
