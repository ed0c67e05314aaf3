"""One module for each format: file in, tasks out. A format is registered here, and nowhere else."""

from importlib import import_module

from mhb_dagster.benchmarks.format import Format
from mhb_dagster.errors import UserError, unknown

FORMATS = {
    "mentalhealthbench": "mentalhealthbench:MentalHealthBench",
    "cases": "cases:Cases",
    "healthbench": "healthbench:HealthBench",
    "healthbench-hard": "healthbench:Hard",
    "healthbench-consensus": "healthbench:Consensus",
    "healthbench-professional": "healthbench:Professional",
    "healthbench-meta": "meta_evaluation:MetaEvaluation",
    "simulated-users": "simulated_users:SimulatedUsers",
    "vera-mh": "vera:Vera",
    "psyeval-knowledge": "knowledge:Knowledge",
    "psyeval-diagnosis": "diagnosis:Diagnosis",
    "psyeval-support": "support:Support",
}


def format_named(name: str) -> type[Format]:
    """A registered name, or `module:Class` for a format that is kept outside this package."""
    if name not in FORMATS and ":" not in name:
        raise unknown("format", name, FORMATS)
    module, _, attribute = (f"{__name__}.{FORMATS[name]}" if name in FORMATS else name).partition(":")
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as fault:
        raise UserError(f"The format {name} cannot be loaded: {fault}.") from None
    if not (isinstance(found, type) and issubclass(found, Format)):
        raise UserError(f"{name} is not a subclass of mhb_dagster.benchmarks.format.Format.")
    return found
