"""A chart that is rendered on demand, without changing Matplotlib's global settings."""

import io
import re
import unicodedata
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, fontManager, get_font
from matplotlib.text import Text

from heedful.files import PICTURE_SUFFIXES, PathLike, check_suffix, write_file_atomically
from heedful.report.page import Page, Section

TEXT_COLOUR, MUTED_COLOUR, GRID_COLOUR, ACCENT_COLOUR = "#1d2733", "#66717e", "#e3e7ec", "#1f6feb"
_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.color": TEXT_COLOUR,
    "text.parse_math": False,  # a name may hold dollar signs
    "text.usetex": False,
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "heedful",
    "axes.edgecolor": GRID_COLOUR,
    "axes.labelcolor": MUTED_COLOUR,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "grid.color": GRID_COLOUR,
    "legend.frameon": False,
    "xtick.color": MUTED_COLOUR,
    "ytick.color": MUTED_COLOUR,
}
_FONTS = (
    "DejaVu Sans",
    "Noto Sans CJK KR",
    "Noto Sans CJK JP",
    "Malgun Gothic",
    "Arial Unicode MS",
)


@dataclass(frozen=True)
class Chart:
    title: str
    size: tuple[float, float]  # in inches
    draw: Callable[[Figure], None]

    @property
    def wide(self) -> bool:
        return self.size[0] > 8

    def svg(self) -> str:
        """Return an `<svg>` element. Matplotlib escapes the text in it."""
        empty_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # only measured here, not drawn
            text = self._render("svg", empty_metadata).decode()
        return re.sub(
            r"font-family: [^;\"]+",
            "font-family: system-ui, sans-serif",
            text[text.index("<svg") :],
        )

    def save(self, path: PathLike) -> None:
        suffix = check_suffix(path, (".html", *PICTURE_SUFFIXES))
        if suffix == ".html":
            Page(title=self.title, sections=[Section("", charts=[self])]).save(path)
            return
        with write_file_atomically(path) as temporary_path:
            temporary_path.write_bytes(
                self.svg().encode() if suffix == ".svg" else self._render("png", {})
            )

    def _render(self, file_format: str, metadata: dict[str, Any]) -> bytes:
        installed = set(fontManager.get_font_names())
        fonts = [font for font in _FONTS if font in installed]
        with matplotlib.rc_context(_STYLE | {"font.family": fonts}):
            figure, stream = Figure(self.size), io.BytesIO()
            self.draw(figure)
            if file_format == "png":
                _replace_missing_glyphs(figure, fonts)
            figure.savefig(stream, format=file_format, dpi=150, metadata=metadata)
        return stream.getvalue()


def _replace_missing_glyphs(figure: Figure, fonts: list[str]) -> None:
    """Replace each character that none of `fonts` has with its Unicode name."""
    faces = [get_font(findfont(font)) for font in fonts]

    def replace_character(character: str) -> str:
        if character.isspace() or any(face.get_char_index(ord(character)) for face in faces):
            return character
        return f"<{unicodedata.name(character, f'u+{ord(character):x}').lower()}>"

    for text in figure.findobj(Text):
        text.set_text("".join(map(replace_character, text.get_text())))


def format_label(name: str, max_length: int = 48) -> str:
    """Return `name` without control characters, truncated to `max_length` characters."""
    name = re.sub(r"[\x00-\x1f\x7f-\x9f]+", " ", name)
    return name if len(name) <= max_length else name[: max_length - 1] + "\N{HORIZONTAL ELLIPSIS}"
