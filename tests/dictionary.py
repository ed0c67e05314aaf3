"""Writes docs/tables.md from the description that the marts are built by."""

from pathlib import Path

from mhb_dagster.store import tables

PAGE = Path(__file__).parent.parent / "docs" / "tables.md"


def page():
    owners = {column.name: column for table in tables.published().values() for column in table.identity}
    lines = [
        "# Tables",
        "",
        "Generated from `sql/tables.toml`. Columns marked * hold text, which is exported only with `--text`.",
    ]
    lines += ["These columns say whose rows they are:", "", "| Column | Meaning |", "|---|---|"]
    lines += [f"| `{column.name}` | {column.description} |" for column in owners.values()]
    for name, table in tables.published().items():
        starts = f" It starts with {', '.join(f'`{column.name}`' for column in table.identity)}." * bool(table.identity)
        lines += ["", f"## {name}", "", f"{'A view. ' * table.is_view}{table.description}{starts}"]
        lines += ["", "| Column | Type | Meaning |", "|---|---|---|"]
        lines += [f"| `{c.name}`{' *' * c.is_text} | {c.type} | {c.description} |" for c in table.own]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
