"""Reading a data set's list of images and labels: class folders, a table or IDX files."""

from kcnn.datasets.csv_escaping import csv_line
from kcnn.datasets.example import Example
from kcnn.datasets.reading import read_dataset
from kcnn.datasets.settings import DataSettings, Layout
from kcnn.datasets.sheets import SheetRow, read_sheet, sheet_lines, write_sheet

__all__ = [
    "DataSettings",
    "Example",
    "Layout",
    "SheetRow",
    "csv_line",
    "read_dataset",
    "read_sheet",
    "sheet_lines",
    "write_sheet",
]
