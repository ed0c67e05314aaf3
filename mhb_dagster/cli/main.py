"""The `mhb` command: its list of subcommands, and how errors become exit statuses."""

import errno
import gc
import io
import os
import sys

import click

from mhb_dagster.cli import auditing, clinical, deciding, keeping, running, starting
from mhb_dagster.cli.options import config_option
from mhb_dagster.errors import Unfinished, UserError

BAD_INPUT, UNFINISHED = 2, 3
SECTIONS = {
    "Start": starting.COMMANDS,
    "Run": running.COMMANDS,
    "Decide": deciding.COMMANDS,
    "Audit": auditing.COMMANDS,
    "Interpret": clinical.COMMANDS,
    "Data": keeping.COMMANDS,
}


class Sections(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{command.name:<9}", command.get_short_help_str(66)) for command in commands])


@click.group(
    cls=Sections,
    commands=[command for commands in SECTIONS.values() for command in commands],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 done or passed; 1 a gate failed; 2 bad usage, config or input; 3 work is missing, and "
    "running again continues it; 4 a gate is inconclusive.",
)
@click.version_option(package_name="mhb-dagster")
@config_option
def mhb() -> None:
    """Scores how a chatbot handles mental-health conversations."""


def status_of(arguments: list[str] | None = None) -> int:
    try:
        return int(mhb.main(arguments, prog_name="mhb", standalone_mode=False) or 0)
    except click.ClickException as fault:
        fault.show()
        return BAD_INPUT
    except (click.Abort, KeyboardInterrupt):
        return _report("Interrupted. All that was bought is stored, and the same command continues.", UNFINISHED)
    except UserError as fault:
        return _report(str(fault), BAD_INPUT)
    except Unfinished as fault:
        return _report(str(fault), UNFINISHED)
    except Exception as fault:
        # DuckDB, SQLite and Dagster each wrap a full disk in an error of their own.
        signs = ("No space left", "disk is full", "disk I/O error", "File too large", "quota exceeded")
        if getattr(fault, "errno", None) in (errno.ENOSPC, errno.EFBIG) or any(sign in str(fault) for sign in signs):
            return _report("The disk is full. All that was stored is safe: make room, and run again.", UNFINISHED)
        if isinstance(fault, OSError) and fault.filename:
            return _report(f"{fault.filename}: {fault.strerror}.", BAD_INPUT)
        raise


def _report(message: str, status: int) -> int:
    from mhb_dagster.cli.output import printable

    click.echo(printable(message), err=True)
    return status


def main() -> None:
    # Imports and stored answers make millions of objects that live to the end. Walking them often is wasted time.
    gc.set_threshold(100_000, 20, 100)
    os.environ.setdefault("DAGSTER_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A console's code page may lack a character of some task.
        sys.stdout.reconfigure(errors="replace")
    status = status_of()
    gc.freeze()
    sys.exit(status)
