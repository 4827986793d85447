"""Name the extra that brings an optional library."""

from importlib.util import find_spec


class MissingExtraError(ImportError):
    pass


def require(module: str, extra: str) -> None:
    if find_spec(module) is None:
        raise MissingExtraError(
            f'This needs {module}, which comes with the extra "{extra}". '
            f'In a clone of demur, run: pip install ".[{extra}]"'
        )
