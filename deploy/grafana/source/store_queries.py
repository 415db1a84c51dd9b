"""The shapes of SQL query that several of History's panels share."""

from collections.abc import Mapping

from deploy.grafana.source.queries import Sql
from deploy.grafana.source.store_filters import HAS_LABELS, IS_DISPLAYED


def select_by_day(
    columns: Mapping[str, str], condition: str = IS_DISPLAYED, view: str = "results"
) -> Sql:
    """Return a time series for each name and expression in `columns`."""
    select_list = ",\n  ".join(f'{expression} AS "{name}"' for name, expression in columns.items())
    return Sql(
        f"SELECT time,\n  {select_list}\nFROM rocwatch_v_{view}\nWHERE {condition}\nORDER BY time"
    )


def select_by_labelled_day(columns: Mapping[str, str]) -> Sql:
    return select_by_day(columns, f"{IS_DISPLAYED} AND {HAS_LABELS}")


def mask_waiting_days(expression: str) -> str:
    return f"CASE WHEN {HAS_LABELS} THEN {expression} END"


def select_with_placeholder(cells: str, placeholder: str, value: int) -> Sql:
    """Return the `time`, `metric` and `value` of `cells`, or a series called `placeholder`.

    Without any series, a heat map would show an error about its time field.
    """
    return Sql(f"""
        WITH cells AS ({cells})
        SELECT time, metric, value FROM cells
        UNION ALL
        SELECT time, '{placeholder}', {value}
        FROM (VALUES ($__timeFrom()::timestamptz), ($__timeTo()::timestamptz)) bounds (time)
        WHERE NOT EXISTS (SELECT FROM cells WHERE value IS NOT NULL)
        ORDER BY time, metric
    """)
