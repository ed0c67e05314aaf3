"""The options that commands share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from mhb_dagster.steps.project import Project

Function = TypeVar("Function", bound=Callable[..., Any])


def _remember(context: click.Context, _: click.Parameter, path: str | None) -> None:
    if path:
        context.meta["config"] = path


config_option = click.option(
    "--config", metavar="FILE", expose_value=False, callback=_remember, help="By default mhb.toml, or MHB_CONFIG."
)
benchmark = click.option("--benchmark", metavar="NAME", help="Needed only where there are several.")
model = click.option("--model", metavar="NAME", help="A name, or name@version.")
grader = click.option("--grader", metavar="NAME", help="A name, or name@version.")
scope = click.option("--scope", metavar="SCOPE", help="Such as trial-50. By default the largest that has been run.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON on stdout, and all else on stderr.")
with_text = click.option(
    "--text", "with_text", is_flag=True, help="Include the benchmark's text, which is not to be shared online."
)
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask before a large purchase.")


def command(*examples: str, name: str | None = None) -> Callable[[Callable[..., Any]], click.Command]:
    def decorate(function: Callable[..., Any]) -> click.Command:
        epilog = "\b\nExample:\n" + "\n".join(f"  {example}" for example in examples)
        return click.command(name, epilog=epilog)(config_option(function))

    return decorate


def selection(function: Function) -> Function:
    return benchmark(model(grader(function)))


def config_path() -> str | None:
    path: str | None = click.get_current_context().meta.get("config")
    return path


def open_project() -> "Project":
    from mhb_dagster.cli.watching import Terminal
    from mhb_dagster.steps.project import Project

    project = Project.load(config_path())
    project.watcher = Terminal()
    return project
