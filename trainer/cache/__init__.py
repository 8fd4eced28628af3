"""The files that training keeps between runs, under `kcnn.files.cache_folder()`."""
