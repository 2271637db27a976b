"""Tables that declare each column's type in a row of its own: Oxford .sample files and TASSEL's phenotypes."""

from dataclasses import replace
from typing import Literal

from .delimited import Rows

ColumnType = Literal["id", "trait", "covariate", "factor"]
_OXFORD: dict[str, ColumnType] = {"0": "id", "P": "trait", "B": "trait", "C": "covariate", "D": "factor"}
_TASSEL: dict[str, ColumnType] = {"taxa": "id", "data": "trait", "covariate": "covariate", "factor": "factor"}


def declared_types(rows: Rows) -> tuple[Rows, dict[str, ColumnType]]:
    """The rows without any row of types, and the types by column name."""
    if len(rows.cells) < 3:
        return rows, {}
    first, second, third = rows.cells[:3]
    if first[0].upper() in ("ID", "ID_1") and second[0] == "0" and set(second) <= set(_OXFORD):
        # Under a plain ID heading, a row of zeros may be a sample.
        is_oxford = first[0].upper() == "ID_1" or set(second) != {"0"} or first[1:] == ["missing"]
        names, types, skipped = first, [_OXFORD[cell] for cell in second], {1} if is_oxford else set()
    elif first == ["<Phenotype>"] and set(second) <= set(_TASSEL):
        names, types, skipped = third, [_TASSEL[cell] for cell in second], {0, 1}
    else:
        return rows, {}
    if not skipped or len(names) != len(types):
        return rows, {}
    parts = {name: getattr(rows, name) for name in ("cells", "widths", "lines")}
    kept = {name: [item for k, item in enumerate(part) if k not in skipped] for name, part in parts.items()}
    return replace(rows, **kept), dict(zip(names, types))  # type: ignore[arg-type]
