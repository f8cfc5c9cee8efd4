"""The command line. A command's module is imported only when it runs, so that start-up stays instant."""

import importlib
import os
import sys
from typing import Any

import click

from kernlint._version import __version__
from kernlint.cli.output import tell
from kernlint.errors import KernlintError

CONTEXT = {"help_option_names": ["-h", "--help"], "show_default": True}
COMMANDS = {
    "analyze": "Find problems in generated code.",
    "kernels": "List the kernels of a dump, or show one.",
    "explain": "Describe a rule, or list them all.",
    "diff": "Show what changed between two dumps.",
    "capture": "Run a program and keep what it generates.",
    "fix": "Print or write the settings that cure the findings.",
    "tune": "Time other launch configs for a dump's kernels on a GPU.",
    "verify": "Measure a program with and without each remedy.",
    "plan": "Find the largest batch that fits on a card, with no GPU.",
    "check": "Analyze the programs and dumps in the project's configuration.",
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"kernlint.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KernlintError as error:
            tell(f"error: {error}")
            ctx.exit(2)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(130)
        except BrokenPipeError:
            # Python flushes standard output again on exit, which would print a second error.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(141)


@click.group("kernlint", cls=_LazyGroup, context_settings=CONTEXT)
@click.version_option(__version__, prog_name="kernlint", message="%(prog)s %(version)s")
def main() -> None:
    """Find, explain and cure problems in the code that torch.compile generates.

    \b
    Get a dump, then analyze it:
      TORCH_LOGS=output_code python train.py 2> train.log
      kernlint analyze train.log

    Exit codes: 0 clean, 1 findings, 2 wrong usage, unreadable input or an incomplete check.
    """
