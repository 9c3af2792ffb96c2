"""One self-contained HTML page on a repair."""

from banasdr.report.digest import Digest
from banasdr.report.page import write_report

__all__ = ["Digest", "write_report"]
