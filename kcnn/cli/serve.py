"""`kcnn serve`: run the HTTP server."""

from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter
from cyclopts.config import Env

from kcnn.cli.flag_groups import grouped
from kcnn.hardware import usable_cores
from kcnn.keeping import MEGABYTES
from kcnn.serve.settings import Limits, Listening, Settings, by_stem

# The prefix cannot be KCNN_, because Kubernetes sets KCNN_PORT to a URL in every pod beside a Service named kcnn.
serve = App(name="serve", config=Env("KCNN_SERVE_", command=False), group_parameters=grouped("serve"))


@serve.default
def _serve(
    models: list[Path],
    *,
    listening: Annotated[Listening | None, Parameter(name="*")] = None,
    device: str = "auto",
    workers: int | None = None,
    threads: int | None = None,
    model_threads: int = 1,
    api_key: str | None = None,
    cors_origins: list[str] | None = None,
    root_path: str = "",
    keep: Path | None = None,
    keep_mb: float = MEGABYTES,
    limits: Annotated[Limits | None, Parameter(name="*")] = None,
) -> None:
    """Serve models over HTTP.

    Args:
        models: Files from `kcnn export`, each served under its stem. The first is the default.
        device: cpu, cuda, cuda:N, or auto for a GPU where it measures faster. With cuda, the server does not start
            unless the models run on a GPU.
        workers: Processes. By default one for each usable core (up to 16).
        threads: Batches that a worker decodes and runs at once. By default its share of the cores.
        model_threads: CPU threads within one run of a model. More can lower a large model's latency.
        api_key: Refuse requests that lack this key. Prefer the environment variable: others can read a command line.
        cors_origins: A site whose pages may call the server, such as https://example.com, or * for any. May be
            repeated, or list several with commas.
        root_path: The path under which a proxy offers the server, such as /vision.
        keep: Save doubtful, unfamiliar and rejected images in this folder, with a random share of the rest, to label
            later. Several models each get a folder in it.
        keep_mb: The most megabytes in that folder. Once it is full, nothing more is kept.
    """
    from kcnn.serve.supervisor import Supervisor, plan_workers

    devices = plan_workers(device, workers)
    if threads is None:
        threads = max(usable_cores() // (len(devices) * max(model_threads, 1)), 1)
    origins = tuple(origin for listed in cors_origins or () for origin in listed.replace(",", " ").split())
    settings = Settings(
        by_stem(models), device, threads, model_threads, api_key, limits or Limits(), origins, root_path, keep, keep_mb
    )
    Supervisor(settings, listening or Listening(), devices).run()
