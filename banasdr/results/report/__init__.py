"""One self-contained HTML page on a repair."""

from banasdr.results.report.digest import Digest, Picture
from banasdr.results.report.page import draw_pictures, write_report

__all__ = ["Digest", "Picture", "draw_pictures", "write_report"]
