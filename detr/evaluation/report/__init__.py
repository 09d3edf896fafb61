"""An evaluation as files: one self-contained HTML page, and a table for spreadsheets."""

from detr.evaluation.report.gallery import ReadPicture
from detr.evaluation.report.page import write_page
from detr.evaluation.report.spreadsheet import write_class_table

__all__ = ["ReadPicture", "write_class_table", "write_page"]
