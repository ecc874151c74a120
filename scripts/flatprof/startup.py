"""Starting a short-lived process quickly."""

import sys


class _NoPandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)


def do_without_pandas() -> None:
    """pyarrow imports pandas if it can, which would double the time of a small job."""
    sys.meta_path.insert(0, _NoPandas())
