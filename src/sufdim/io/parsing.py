"""The meaning of a cell's text: a missing value, a label, a date or a number."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from itertools import accumulate, count
from numbers import Integral, Real
from string import ascii_lowercase

import numpy as np

from sufdim.utils.types import AnyArray, FloatArray, IntArray

MISSING_LABELS = frozenset(
    ["", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "\\n", "?"]
    + [".", "..", "#null!"]  # Stata and SAS, the World Bank, SPSS
    + [f".{letter}" for letter in ascii_lowercase]  # Stata's and SAS's extended codes
)
# These can be levels of a category, so they are missing only in a numeric column.
MISSING_NUMBERS = MISSING_LABELS | {"-", "--", "–", "—", "none", "missing", "n.a", "n/d"}
THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # by decimal separator
# Derived: float64 holds every integer below this one.
MAX_EXACT_INTEGER = 2**53

_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]{0,6}\.?"
_DAY = r"\d{1,2}(?:st|nd|rd|th|\.)?"
_TIME = r"\d{1,2}:[0-5]\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
_DATE_FORMATS = [
    r"\d{4}[-/.年] ?\d\d?[-/.月] ?\d\d?[.日]?",
    r"\d\d?[-/.] ?\d\d?[-/.] ?(?:\d\d|\d{4})",
    r"(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])|\d\d?/(?:19|20)\d\d",
    rf"(?:19|20)\d\d[- ]?(?:q[1-4]|w\d\d|{_MONTH})|q[1-4][- ]?(?:19|20)\d\d",
    rf"{_DAY}[- /]?{_MONTH},?(?:[- /]?\d{{2,4}})?",
    rf"{_MONTH}[- /](?:{_DAY},?[- /])?\d{{2,4}}",
]
_DATE = re.compile(rf"(?:[a-z]{{3,9}},? )?(?:{'|'.join(_DATE_FORMATS)})(?:,?[ t]{_TIME})?|{_TIME}")
_ISO_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:")
_ERROR_VALUE = re.compile(
    r"#(?:DIV/0!|VALUE!|REF!|NAME\?|NUM!|SPILL!|CALC!|ERROR!|WERT!|BEZUG!|ZAHL!"
    r"|FIELD!|BLOCKED!|CONNECT!|BUSY!|UNKNOWN!|PYTHON!|GETTING_DATA)|Err:5\d\d"
)
_ZERO_FRACTION = re.compile(r"(-?(?:0|[1-9]\d*))\.0+")
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?(?:\d*|(?!0)\d{{1,3}}(?P<thousands>[{thousands} '’])\d{{3}}"
        rf"(?:(?P=thousands)\d{{3}})*)(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?|[+-]?(?i:inf|infinity)"
    )
    for decimal, thousands in THOUSANDS_SEPARATORS.items()
}
_UNIT = re.compile("[%$¢-¥\u20a0-\u20c0]")  # the percent sign and currency signs
_NUMBER_WITH_UNIT = re.compile(
    rf"\s*([+\-−]?)\s*({_UNIT.pattern}?)\s*([+\-−]?[.,]?\d(?:[\d.,'’\s]*\d)?)\s*({_UNIT.pattern}?)\s*"
)
_DECORATED_NUMBER = re.compile(
    r"[<>≤≥~≈$€£¥(\['+\-−\s=]*\d[\d.,]*"
    r"(?:\s\D{1,12}|[%°€)\]+*-]?|[kcmµun]?[gml]|k?Hz|[.,]\d+(?:\D{1,6}|[dD][+-]\d+))"
    r"|(?:np\.float\d\d|tensor)\(-?\d.*\)"
)


@dataclass(frozen=True, eq=False)
class TextColumn:
    """A column factorized into its distinct cells, so that each is parsed once."""

    cells: list[str]
    codes: IntArray
    is_numeric: bool = False  # the table stores numbers, which have no spelling

    @classmethod
    def from_array(cls, column: AnyArray, decimal: str = ".") -> TextColumn:
        if column.dtype != object:
            values, codes = np.unique(column, return_inverse=True)
            return cls([format_cell(value, decimal) for value in values], codes, True)
        index = defaultdict[str, int](count().__next__)
        codes = np.fromiter(map(index.__getitem__, column.tolist()), np.intp, len(column))
        return cls(list(index), codes)

    @classmethod
    def concatenate(cls, parts: Sequence[TextColumn]) -> TextColumn:
        cells = [cell for part in parts for cell in part.cells]
        merged = cls.from_array(np.array(cells, dtype=object))
        offsets = accumulate((len(part.cells) for part in parts), initial=0)
        codes = [merged.codes[k + part.codes] for k, part in zip(offsets, parts, strict=False)]
        return cls(merged.cells, np.concatenate(codes), parts[0].is_numeric)

    def count_cells(self) -> dict[str, int]:
        """Return the number of rows that hold each cell."""
        counts = np.bincount(self.codes, minlength=len(self.cells))
        return dict(zip(self.cells, counts.tolist(), strict=True))

    def get_cell(self, index: int) -> str:
        return self.cells[int(self.codes[index])]

    def map_cells(self, function: Callable[[str], object], dtype: type = float) -> AnyArray:
        """Return the function's value for each row."""
        values = [function(cell) for cell in self.cells]
        return np.array(values, dtype)[self.codes]


def normalize_whitespace(text: str) -> str:
    """Remove padding and repeated spaces, and compose accents."""
    return unicodedata.normalize("NFC", " ".join(text.strip("\0\ufeff\u200b").split()))


def fold_case(text: str) -> str:
    """Return a key that ignores letter case, character width and whitespace."""
    return unicodedata.normalize("NFKC", normalize_whitespace(text)).casefold()


def format_cell(value: object, decimal: str = ".") -> str:
    """Format a typed value as a text file would hold it, so that one parser reads both."""
    if isinstance(value, str):
        return value
    if isinstance(value, Integral | np.bool_):
        return str(value)
    if isinstance(value, Real | Decimal):
        return str(value).removesuffix(".0").replace(".", decimal)
    return "" if value is None else str(value)


def fill_null_numbers(values: AnyArray, is_null: AnyArray) -> AnyArray:
    """Replace nulls by NaN. Integers that float64 would round become text instead."""
    if values.dtype.kind in "iu":
        present = values[~is_null]
        if max(int(present.max(initial=0)), -int(present.min(initial=0))) >= MAX_EXACT_INTEGER:
            return np.where(is_null, "", values.astype(str)).astype(object)
    return np.where(is_null, np.nan, values)


def parse_label(cell: str) -> str | None:
    """Return the cell's label, or None if it is missing.

    ``2.0`` and ``2`` are one label, as are two spellings of a timestamp. ``1.1`` and ``1.10``
    are not.
    """
    label = normalize_whitespace(cell)
    if label.casefold() in MISSING_LABELS and label not in ("Na", "Nan", "Nat"):
        return None
    if "." in label and (match := _ZERO_FRACTION.fullmatch(label)):
        return match[1]
    if ":" in label and _ISO_TIMESTAMP.match(label):
        with suppress(ValueError, OverflowError):
            time = datetime.fromisoformat(label)
            time = time.astimezone(UTC).replace(tzinfo=None) if time.tzinfo else time
            return str(time).removesuffix(" 00:00:00")
    return label


def make_label_key(label: str) -> str:
    """Return the key that all spellings of one level share."""
    return fold_case(label).rstrip(".")


def is_case_insensitive(label: str) -> bool:
    """Tell words and single letters from codes such as ``Aa``, whose case may matter."""
    key = make_label_key(label)
    spellings = (label.lower(), label.upper(), label.title(), label.capitalize())
    return label in spellings and (len(key) == 1 or len(set(key)) > 1)


def make_sort_key(label: str) -> tuple[int, Decimal, str, str]:
    """Sort numbers by value, before words in alphabetical order."""
    with suppress(InvalidOperation):
        if (number := Decimal(label)).is_finite():
            return 0, number, "", label
    return 1, Decimal(0), fold_case(label), label


def is_date(cell: str) -> bool:
    """Tell whether the cell is a date or a time, in any common format."""
    return len(cell) < 60 and bool(_DATE.fullmatch(fold_case(cell)))


def is_error_value(cell: str) -> bool:
    """Tell whether the cell is a spreadsheet's error value, such as ``#REF!``."""
    return bool(_ERROR_VALUE.fullmatch(cell.strip()))


def parse_number(cell: str, decimal: str) -> float | None:
    """Return the cell's value under a decimal separator: NaN if missing, None if not a number."""
    text = unicodedata.normalize("NFKC", cell).replace("−", "-").strip().strip("\0")
    if text.casefold() in MISSING_NUMBERS:
        return math.nan
    if match := _NUMBER[decimal].fullmatch(text):
        with suppress(ValueError):
            return float(text.replace(match["thousands"] or " ", "").replace(decimal, "."))
    return None


def parse_plain_numbers(cells: AnyArray) -> FloatArray | None:
    """Convert text quickly if every cell is empty, NA or a number with a decimal point."""
    if "_" in "".join(cells.tolist()):  # Python would read 2020_01 as 202001
        return None
    with suppress(ValueError):
        return cells.astype(float)
    with suppress(ValueError):
        filled = cells.copy()
        filled[(cells == "") | (cells == "NA")] = "nan"
        return filled.astype(float)
    return None


def is_number(cell: str) -> bool:
    """Tell whether the cell is a number under either decimal separator."""
    values = (parse_number(cell, decimal) for decimal in THOUSANDS_SEPARATORS)
    return any(value is not None and not math.isnan(value) for value in values)


def is_missing_number(cell: str) -> bool:
    """Tell whether the cell would be missing in a numeric column."""
    return cell.strip().casefold() in MISSING_NUMBERS


def is_decorated_number(cell: str) -> bool:
    """Tell whether the cell is a number with a prefix or suffix, such as ``12 kg`` or ``<0.5``."""
    return len(cell) < 40 and bool(_DECORATED_NUMBER.fullmatch(cell))


def split_unit(cell: str) -> tuple[str, str]:
    """Split a cell into its number and its percent or currency sign, which may be empty."""
    match = _NUMBER_WITH_UNIT.fullmatch(cell) if len(cell) < 40 else None
    if match and bool(match[2]) != bool(match[4]):
        return match[1] + match[3], match[2] or match[4]
    return cell, ""


def detect_unit(cells: Sequence[str]) -> str:
    """Return the percent or currency sign of most non-missing cells, or an empty string."""
    if not _UNIT.search("".join(cells)):
        return ""
    units = Counter(split_unit(cell)[1] for cell in cells if not is_missing_number(cell))
    return units.most_common(1)[0][0]


def detect_decimal_separator(cells: Iterable[str], max_votes: int = 25) -> str | None:
    """Return the decimal separator of most of the cells that can be parsed in only one way."""
    votes = dict.fromkeys(THOUSANDS_SEPARATORS, 0)
    for cell in cells:
        if "." in cell or "," in cell:
            valid = [decimal for decimal in votes if parse_number(cell, decimal) is not None]
            if len(valid) == 1:
                votes[valid[0]] += 1
                if votes[valid[0]] == max_votes:
                    break
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def find_thousands(cells: Iterable[str], decimal: str) -> list[str]:
    """Return the numbers that contain the thousands separator of this decimal separator."""
    candidates = (cell for cell in cells if THOUSANDS_SEPARATORS[decimal] in cell)
    return [c for c in candidates if is_number(c) and parse_number(c, decimal) is not None]


def find_ambiguous_thousands(cells: Iterable[str], decimal: str) -> list[str]:
    """Return cells like ``1,234``, unless one like ``1,234.5`` proves that they hold thousands."""
    numbers, other = find_thousands(cells, decimal), THOUSANDS_SEPARATORS[decimal]
    return [] if any(parse_number(cell, other) is None for cell in numbers) else numbers
