"""The options of every command that reads a table."""

import functools
from collections.abc import Callable
from typing import Any

import click

from sufdim.io import MISSING_STRATEGIES, ReadOptions

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_DECIMALS = {"point": ".", "dot": ".", "period": ".", "comma": ","}


def _parse_row_numbers(
    _context: click.Context, _option: click.Parameter, text: str | None
) -> list[int]:
    parts = (text or "").replace(",", " ").split()
    if not all(part.isdecimal() and len(part) < 19 and int(part) > 0 for part in parts):
        raise click.BadParameter("give row numbers from 1, joined by commas, such as 1,203.")
    return [int(part) for part in parts]


_OPTIONS = [
    click.option("--sheet", metavar="NAME", help="Sheet of a workbook, by name or number from 1."),
    click.option("--encoding", metavar="NAME", help="Encoding of a text file, if not UTF-8."),
    click.option(
        "--decimal", metavar="[.|,]", help="Decimal separator, where a file is ambiguous."
    ),
    click.option("--separator", metavar="CHAR", help="Separator of a text file, such as ; or tab."),
    click.option(
        "--skip-rows",
        metavar="N,M",
        callback=_parse_row_numbers,
        help="Rows to ignore, such as units or totals, counted from 1 below the header.",
    ),
    click.option(
        "--na-values",
        metavar="A,B",
        help="More values that mean missing, such as -999, or age=99 for one column.",
    ),
]

missing_option = click.option(
    "--missing",
    type=click.Choice(MISSING_STRATEGIES),
    default="auto",
    help="Drop rows with a missing predictor, or impute; auto drops at most 5% of them.",
)


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options to a command, which receives them together as its `reading` argument."""

    @functools.wraps(command)
    def run_command(*arguments: Any, **options: Any) -> None:
        decimal, separator = options.pop("decimal"), options.pop("separator")
        reading = ReadOptions(
            sheet=options.pop("sheet"),
            encoding=options.pop("encoding"),
            decimal=_DECIMALS.get(decimal, decimal),
            separator=_SEPARATORS.get(separator, separator),
            skip_rows=options.pop("skip_rows"),
            na_values=options.pop("na_values"),
            missing=options.pop("missing", "auto"),
        )
        command(*arguments, reading=reading, **options)

    return functools.reduce(lambda inner, option: option(inner), reversed(_OPTIONS), run_command)
