"""Reading files, data frames and arrays into samples, and writing tables."""

lazy from sufdim.io.dataset import Dataset, open_dataset, open_example
lazy from sufdim.io.design import Design, ReadStatistics, SampleBlock
lazy from sufdim.io.encoding import EncodedBlock, PredictorEncoding, describe_unseen
lazy from sufdim.io.missing import MISSING_LEVEL
lazy from sufdim.io.options import MISSING_STRATEGIES, ColumnRoles, ReadOptions
lazy from sufdim.io.parsing import detect_decimal_separator
lazy from sufdim.io.planning import fit_encoding
lazy from sufdim.io.reader import read_cells
lazy from sufdim.io.table import ColumnNameIndex, TypedColumn
lazy from sufdim.io.writer import OutputColumns, check_not_input, check_output_format, write_table

__all__ = [
    "MISSING_LEVEL",
    "MISSING_STRATEGIES",
    "ColumnNameIndex",
    "ColumnRoles",
    "Dataset",
    "Design",
    "EncodedBlock",
    "OutputColumns",
    "PredictorEncoding",
    "ReadOptions",
    "ReadStatistics",
    "SampleBlock",
    "TypedColumn",
    "check_not_input",
    "check_output_format",
    "describe_unseen",
    "detect_decimal_separator",
    "fit_encoding",
    "open_dataset",
    "open_example",
    "read_cells",
    "write_table",
]
