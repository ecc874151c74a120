"""Starting a short-lived process quickly."""

import gc
import os
import sys


class _NoPandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def do_without_pandas() -> None:
    """pyarrow imports pandas if it can, which would double the time of a small job."""
    sys.meta_path.insert(0, _NoPandas())


def import_arrow() -> None:
    """Without BLAS threads or garbage collections, which only cost time at this point."""
    was_set = "OPENBLAS_NUM_THREADS" in os.environ
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    import pyarrow.compute
    import pyarrow.parquet  # noqa: F401

    gc.freeze()
    gc.enable()
    if not was_set:
        del os.environ["OPENBLAS_NUM_THREADS"]
