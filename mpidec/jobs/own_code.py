"""The user's own code that a job's options name, as in ``--algorithm mine.Method``."""

import hashlib
import importlib.util
import modulefinder
import os
import re
from pathlib import Path

from mpidec.jobs.options import Job

#: The options that can name code, either as the part itself or in one of its parameters.
PARTS = ("algorithm", "compressor", "schedule", "graph", "weights", "problem", "regularizer")


def imports_of(text: str | None) -> list[str]:
    """Each ``module.Name`` that building this part could import. An absolute path is a file, and no part."""
    words = [] if text is None or os.path.isabs(text) else [word.strip() for word in re.split("[:,=]", text)]
    return [word for word in words if "." in word and all(map(str.isidentifier, word.split(".")))]


def source_digests(job: Job) -> list[str]:
    """Digests of the modules that the job names, and of those that they import from their own folder."""
    modules = {name.rpartition(".")[0] for part in PARTS for name in imports_of(vars(job)[part])}
    files = {file for module in modules for file in _source_files(module)}
    return sorted(hashlib.sha256(Path(file).read_bytes()).hexdigest() for file in files)


def _source_files(module: str) -> list[str]:
    """Nothing is imported. A word that only looks like a module, such as ``edges.txt``, has no files."""
    top = importlib.util.find_spec(module.partition(".")[0])
    place = next(iter(top.submodule_search_locations or [top.origin or ""])) if top else ""
    folder = os.path.dirname(place) or os.getcwd()
    if os.path.basename(folder) in ("site-packages", "dist-packages"):  # to follow its imports would take minutes
        return [top.origin] if top and top.origin else []
    finder = modulefinder.ModuleFinder([folder])
    try:
        finder.import_hook(module)
    except (ImportError, SyntaxError, AttributeError):  # the last is for a package without __init__.py
        return [str(file) for file in sorted(Path(folder).glob(f"{module.replace('.', '/')}.py"))]
    return [file for found in finder.modules.values() if (file := vars(found)["__file__"])]
