"""Finding, downloading and loading pretrained models, from the Hugging Face hub or a folder."""

import importlib.util
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from kcnn.errors import KcnnError, needs_extra

log = logging.getLogger(__name__)

REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "timm/mobilenetv4_conv_small.e2400_r224_in1k": "331fb803779522b685cf942e15f914fb6741c1eb",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
}
"""kcnn's defaults were measured with these commits. Any other model is taken from its main branch."""


def installed() -> bool:
    """Return whether the libraries of the `hub` extra are installed."""
    return all(importlib.util.find_spec(name) for name in ("transformers", "timm"))


def _local_folder(model: str) -> Path | None:
    """Return the folder on this machine that holds all of `model`, or None if there is none."""
    from huggingface_hub import errors, try_to_load_from_cache

    if model and (models := os.environ.get("KCNN_MODELS")) and (Path(models) / model).is_dir():
        return Path(models) / model
    if model and (given := Path(model).expanduser()).is_dir():
        return given

    def cached(name: str) -> Path | None:
        path = try_to_load_from_cache(model, name, revision=REVISIONS.get(model))
        return Path(path) if isinstance(path, str) else None

    try:
        return _collect_files(model, cached)
    except errors.HFValidationError:
        raise KcnnError(f"hf:{model} is neither a folder nor a model's ID, which has the form OWNER/NAME.") from None
    except KcnnError:
        return None


def _collect_files(model: str, file: Callable[[str], Path | None]) -> Path:
    """Ask `file` for each file that loading needs, and return their folder. Some mirrors cannot list the files."""
    if not (config := file("config.json")):
        raise KcnnError(f"{model} has no config.json. Check its spelling, or give a model for Transformers or timm.")
    describes_images = "pretrained_cfg" in _read_json(config)  # A timm model keeps its preprocessing in config.json.
    if not (describes_images or file("preprocessor_config.json") or file("processor_config.json")):
        raise KcnnError(f"{model} is no image model: it has no preprocessor_config.json. Give another.")
    if not file("model.safetensors"):
        index = file("model.safetensors.index.json")
        if not index or not all(file(shard) for shard in set(_read_json(index)["weight_map"].values())):
            raise KcnnError(
                f"{model} has no safetensors weights, and other formats can run code. Give another model, or load "
                "this one yourself and give the folder that its save_pretrained writes."
            )
    return config.parent


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise KcnnError(f"{path} is damaged. Delete {path.resolve()} to have it downloaded again.") from error


def is_local(model: str) -> bool:
    """Return whether `model` can be loaded without a download."""
    return _local_folder(model) is not None


def fetch(model: str, megabytes: int | None = None, advice: str = "") -> Path:
    """Return the folder that holds `model`. If a download is needed, first log its size and the `advice`."""
    with needs_extra("hub"):
        from kcnn.trainer import downloads

    if folder := _local_folder(model):
        return folder
    size = f" ({megabytes} MB)" if megabytes else ""
    log.info("Downloading %s%s from %s.%s", model, size, downloads.host(), advice and f" {advice}")
    return _collect_files(model, lambda name: downloads.download_file(model, name, REVISIONS.get(model)))


def weights(model: str) -> dict[str, Tensor]:
    """Return the tensors in the model's safetensors file, by name."""
    folder = fetch(model)
    try:
        return load_file(folder / "model.safetensors")
    except (OSError, SafetensorError) as error:
        raise KcnnError(
            f"The weights of {model} cannot be read: {first_line(error)} {_repair_advice(folder)}"
        ) from error


def _repair_advice(folder: Path) -> str:
    if folder.parent.name == "snapshots":
        return f"Delete {folder.parents[1]} to have it downloaded again."
    return f"Check that {folder} holds all of the model's files, whole."


def first_line(error: Exception) -> str:
    """Return the first line of an error's message, as a sentence."""
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".") + "."


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Import Transformers, which is slow, and yield it with its progress bars and load reports turned off."""
    with needs_extra("hub"):
        import transformers

    logs = transformers.utils.logging
    level = logs.get_verbosity()
    logs.set_verbosity_error()
    previous = logs.set_tqdm_hook(lambda bar, args, options: bar(*args, **options | {"disable": True}))
    try:
        yield transformers
    finally:
        logs.set_verbosity(level)
        logs.set_tqdm_hook(previous)


def load(kind: str, model: str, **options: Any) -> Any:
    """Load `model` with the Transformers class named `kind`, such as "AutoModel".

    Transformers gets a folder and never an ID, because it may send an ID to a service that converts weights.
    """
    folder = fetch(model)
    if kind == "AutoModel":
        options["use_kernels"] = False  # Otherwise, on CUDA, Transformers fetches compiled code from the hub.
    with quiet_transformers() as transformers:
        try:
            loader = getattr(transformers, kind)
            return loader.from_pretrained(str(folder), trust_remote_code=False, local_files_only=True, **options)
        except (OSError, SafetensorError) as error:
            raise KcnnError(f"hf:{model} cannot be loaded: {first_line(error)} {_repair_advice(folder)}") from error
        except (ValueError, RuntimeError, ImportError) as error:
            raise KcnnError(
                f"hf:{model} cannot be loaded: {first_line(error)} kcnn takes the image models that Transformers "
                f"{transformers.__version__} or timm can build, and runs no code that comes with a model."
            ) from error


def configuration(model: str) -> Any:
    """Return the model's Transformers configuration, or that of its vision tower if the model also reads text."""
    config = load("AutoConfig", model)
    # timm saves `num_classes`, and Transformers passes the same argument again.
    (getattr(config, "model_args", None) or {}).pop("num_classes", None)
    return getattr(config, "vision_config", None) or config


def description(model: str) -> dict[str, Any]:
    """Return the model's configuration as a dictionary, from which its layers can be rebuilt with no download."""
    fields: dict[str, Any] = configuration(model).to_dict()
    return {k: v for k, v in fields.items() if k not in ("_name_or_path", "id2label", "label2id", "label_names")}
