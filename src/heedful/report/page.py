"""A self-contained HTML report, with no scripts or external resources."""

import base64
import io
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import Protocol

import jinja2
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image

from heedful.files import PAGE_SUFFIXES, PathLike, check_suffix, write_file_atomically
from heedful.option_names import render_options


def encode_data_url(pixels: NDArray[np.uint8]) -> str:
    """Return `pixels` (height, width, 1 or 3) as a PNG data URL."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.save(stream := io.BytesIO(), "png")
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"


class SvgFigure(Protocol):
    @property
    def wide(self) -> bool: ...

    def svg(self) -> str: ...


class Document(ABC):
    """A complete HTML page. In a notebook it is isolated in an iframe."""

    @abstractmethod
    def html(self) -> str: ...

    def save(self, path: PathLike) -> None:
        check_suffix(path, PAGE_SUFFIXES)
        with write_file_atomically(path) as temporary_path:
            temporary_path.write_text(self.html(), encoding="utf-8")

    def _repr_html_(self) -> str:
        frame = 'sandbox="allow-scripts" width="100%" height="900" style="border: 0"'
        return f'<iframe srcdoc="{escape(self.html())}" {frame}></iframe>'


@dataclass(frozen=True)
class Section:
    """A report section. `rows` is a table of text.

    The first column of `table` is also drawn as bars, with the row `highlight` emphasized.
    """

    title: str
    text: str = ""
    charts: Sequence[SvgFigure] = ()
    table: pd.DataFrame | None = None
    highlight: str | None = None
    rows: pd.DataFrame | None = None
    points: Sequence[str] = ()


@dataclass(frozen=True, kw_only=True, repr=False)
class Page(Document):
    title: str
    subtitle: str = ""
    verdict: str = ""
    figures: Sequence[tuple[str, str]] = ()  # (value, description) pairs
    warnings: Sequence[str] = ()
    sections: Sequence[Section] = ()

    def html(self) -> str:
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("heedful.report", "."), autoescape=True, trim_blocks=True
        )
        templates.filters["options"] = render_options
        return templates.get_template("page.html").render(page=self)
