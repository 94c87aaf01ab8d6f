"""What the SQLite and Postgres stores have in common."""

from waypost.errors import SetupError
from waypost.log.store import Listing, Query

NO_LISTING = (None,) * len(Listing._fields)


def select_listings(query: Query, table: str, mark: str) -> tuple[str, list[object]]:
    """The statement and values for one page. `mark` is the sign before a parameter's number."""
    values: list[object] = []

    def bound(value: object) -> str:
        # Text that a database cannot hold is in no listing, and neither is its escape.
        values.append(value.encode("unicode_escape").decode() if isinstance(value, str) else value)
        return f"{mark}{len(values)}"

    if query.due_by is not None:
        tests, time, beyond, order = [f"due <= {bound(query.due_by)}"], "due", ">", "ASC"
    else:
        tests, time, beyond, order = ["asks" if query.asks else "TRUE"], "created", "<", "DESC"
    for column, value in ("status", query.status), ("workflow", query.workflow):
        if value is not None:
            # With `asks`, the concatenation keeps the planner from an index that holds ended runs.
            compared = f"{column} || ''" if query.asks else column
            tests.append(f"{compared} = {bound(value)}")
    if query.after is not None:
        tests.append(f"({time}, run) {beyond} ({bound(query.after[0])}, {bound(query.after[1])})")
    return (
        f"SELECT {', '.join(Listing._fields)} FROM {table} WHERE {' AND '.join(tests)} "
        f"ORDER BY {time} {order}, run {order} LIMIT {bound(query.limit)}"
    ), values


def listing_indexes(table: str) -> str:
    """An index for each shape of `select_listings`, so that a page costs the same in a store of any size."""
    return f"""
        CREATE INDEX listings_by_time ON {table} (created, run);
        CREATE INDEX listings_by_status ON {table} (status, created, run);
        CREATE INDEX listings_by_workflow ON {table} (workflow, created, run);
        CREATE INDEX listings_by_both ON {table} (workflow, status, created, run);
        CREATE INDEX listings_asking ON {table} (created, run) WHERE asks;
        CREATE INDEX listings_due ON {table} (due, run) WHERE due IS NOT NULL;
    """


def check_version(found: int, known: int, store: str) -> None:
    if found > known:
        raise SetupError(
            f"{store} has schema version {found}, and this Waypost knows only {known}. Upgrade Waypost.",
            code="newer_format",
        )
