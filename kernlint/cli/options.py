"""The flags that several commands share."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import click

from kernlint.cores import usable_cores

if TYPE_CHECKING:
    from kernlint.engine.result import Report
    from kernlint.runtime.sandbox.policy import Policy

Command = TypeVar("Command", bound=Callable[..., Any])


def complete_rules(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    from kernlint.engine.registry import all_rules

    return [name for name in all_rules() if name.startswith(prefix)]


def complete_cards(context: click.Context, parameter: click.Parameter, prefix: str) -> list[str]:
    from kernlint.analysis.cards import CARDS

    return [name for name in CARDS if name.startswith(prefix)]


def _rule_options(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, Any]:
    options: dict[str, dict[str, float]] = {}
    for text in given:
        key, _, value = text.partition("=")
        rule, _, name = key.rpartition(".")
        try:
            number = int(value) if value.isdecimal() else float(value)
        except ValueError:
            rule = ""
        if not rule:
            example = "mix-order-overfusion.max-loads=10"
            raise click.BadParameter(f"{text!r} is not RULE.OPTION=NUMBER, like {example}")
        options.setdefault(rule, {})[name] = number
    return options


def _together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def format_option(*others: str) -> Callable[[Command], Command]:
    return click.option("--format", "format_", type=click.Choice(["text", *others]), default="text")


INPUT = click.Path(readable=False, allow_dash=True)
FILE = click.Path(dir_okay=False)
inputs_argument = click.argument("inputs", nargs=-1, required=True, type=INPUT, metavar="INPUT...")
output_option = click.option("-o", "--output", type=FILE, help="Write to this file.")
python_option = click.option("--python", type=click.Path(), help="The Python that has your torch and Triton.")
fail_on_option = click.option(
    "--fail-on",
    type=click.Choice(["note", "warning", "error", "never"]),
    help="Exit 1 on a finding of this severity or higher. [default: warning]",
)
allow_incomplete_option = click.option(
    "--allow-incomplete",
    is_flag=True,
    help="Go by the findings alone, even if code was lost, a rule crashed or a capture broke off.",
)
config_option = click.option(
    "--config",
    "config_file",
    type=FILE,
    help="The project's settings. [default: the nearest kernlint.toml or pyproject.toml]",
)
config_options = _together(
    config_option, click.option("--no-config", is_flag=True, help="Ignore the project's settings.")
)
finding_options = _together(
    click.option("--notes", is_flag=True, help="Show notes, which are otherwise only counted."),
    fail_on_option,
    click.option("--baseline", type=FILE, help="Report only what is new or clearly worse than in this file."),
)
report_options = _together(format_option("json", "sarif", "markdown", "html"), output_option, finding_options)
dump_options = _together(
    click.option(
        "--gpu",
        metavar="NAME",
        shell_complete=complete_cards,
        help="The card to estimate for, such as h100. [default: the one in the dump]",
    ),
    click.option(
        "--torch",
        metavar="VERSION",
        help="The torch release that wrote the dump. [default: inferred from its code]",
    ),
    click.option(
        "--no-cache",
        "cache",
        flag_value=False,
        default=True,
        show_default=False,
        help="Neither read nor write kernlint's cache.",
    ),
)
evidence_options = _together(
    click.option(
        "--profile",
        type=FILE,
        metavar="TRACE",
        help="A torch profiler trace of the same program, for measured times.",
    ),
    click.option(
        "--compile",
        is_flag=True,
        help="Compile the kernels whose registers are in doubt, for exact figures. It needs Triton and no "
        "GPU, and evaluates parts of the dump: use it only on dumps that you trust.",
    ),
    click.option("--compile-all", is_flag=True, help="Like --compile, for every kernel."),
    python_option,
)
_rules_option = partial(click.option, multiple=True, metavar="RULE,...", shell_complete=complete_rules)
rule_options = _together(
    _rules_option("--select", help="Run only these rules."),
    _rules_option("--ignore", help="Leave these rules out."),
    click.option(
        "--option",
        "options",
        multiple=True,
        metavar="RULE.OPTION=N",
        callback=_rule_options,
        help="Set one of a rule's thresholds. `kernlint explain RULE` lists them.",
    ),
)
analysis_options = _together(rule_options, evidence_options, dump_options, config_options)
step_options = _together(
    click.option(
        "--steps", type=click.IntRange(1), metavar="N", help="Stop the program after N rounds of its loop."
    ),
    click.option(
        "--step",
        metavar="UNIT",
        help="What ends one round of your loop, if it is detected wrongly: optimizer, update, backward, "
        "replay, call, or a call of [FILE.py:]FUNCTION. backward:4 means every fourth backward pass.",
    ),
)
sandbox_options = _together(
    click.option(
        "--writable",
        multiple=True,
        metavar="PATH",
        help="Let the program really write here, such as to a cache of prepared data.",
    ),
    click.option("--allow-network", is_flag=True, help="Let the program download, post and upload."),
    click.option(
        "--no-sandbox",
        is_flag=True,
        help="Accept that the program really writes, deletes and connects, as where there can be no sandbox.",
    ),
)


def pop_policy(flags: dict[str, Any]) -> Policy:
    """Takes `sandbox_options` out of `flags`."""
    from kernlint.runtime.sandbox.policy import Policy

    writable = tuple(os.path.abspath(os.path.expanduser(path)) for path in flags.pop("writable"))
    return Policy(writable, flags.pop("allow_network"), flags.pop("no_sandbox"))


def run_analysis(inputs: Sequence[str], **flags: Any) -> Report:
    """`kernlint.analyze` for a command: `flags` are those declared above."""
    # The model is acyclic and lives until exit, so collecting would only scan it over and over.
    gc.disable()
    from kernlint.engine.pipeline import analyze

    try:
        return analyze(*inputs, workers=usable_cores(), **flags)
    finally:
        gc.freeze()
        gc.enable()
