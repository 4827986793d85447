"""Fill a template, and write the page."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from demur._core.paths import replacing
from demur._data.recording import Recording
from demur._gate.certificate import assumptions, particulars, promise
from demur._gate.guarantees.base import percent


def _share(value: float | None) -> str:
    if value is None or value != value:
        return "\N{EN DASH}"
    # Rounding must not turn "almost all" into "all", or "a few" into "none".
    return ">99.9%" if 0.999 < value < 1 else "<0.1%" if 0 < value < 0.001 else f"{value:.1%}"


def rendered(template: str, recording: Recording | None = None, **content: Any) -> str:
    """Fill a template. With a `recording`, the page calls each channel by the log's own name."""

    def as_shown(value: Any) -> Any:
        is_plain_text = isinstance(value, str) and not hasattr(value, "__html__")
        return recording.with_own_names(value) if recording and is_plain_text else value

    templates = Environment(
        finalize=as_shown,
        loader=PackageLoader("demur._reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"share": _share, "percent": percent, "thousands": "{:,}".format}
    templates.filters |= {
        "promise": promise,
        "particulars": particulars,
        "assumptions": assumptions,
    }
    return templates.get_template(template).render(**content)


def render(template: str, path: Path, **content: Any) -> None:
    write_page(path, rendered(template, **content))


def write_page(path: Path, page: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
