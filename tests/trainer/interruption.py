"""Ctrl-C at a known moment."""

import pytest

from kcnn.trainer import loop, train


def train_until_first_checkpoint(monkeypatch, *arguments, **options):
    save = loop.save_checkpoint

    def interrupt(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0)
        patch.setattr(loop, "save_checkpoint", interrupt)
        train(*arguments, **options)
