"""`kernlint plan`."""

from __future__ import annotations

import os
from typing import Any

import click

from kernlint.cli import options, reviewing
from kernlint.cli.output import emit, require_folder_of, tell, wants_colour
from kernlint.cores import capture_workers
from kernlint.errors import KernlintError


@click.command("plan")
@click.option(
    "--vary",
    required=True,
    metavar="NAME=LOW..HIGH|A,B,C",
    help="The values to put in place of {NAME} in the command.",
)
@click.option(
    "--gpu",
    "gpus",
    multiple=True,
    metavar="NAME",
    shell_complete=options.complete_cards,
    help="A card to plan for, such as h100. Repeat it to compare cards.",
)
@click.option(
    "--world-size",
    "world_sizes",
    multiple=True,
    type=click.IntRange(1),
    metavar="N",
    help="How many ranks to pretend. Repeat it to compare. [default: as the program says]",
)
@options.python_option
@options.step_options
@click.option(
    "--jobs",
    type=click.IntRange(1),
    metavar="N",
    help="Captures side by side. [default: by cores and memory]",
)
@options.format_option("json", "markdown", "html")
@options.output_option
@options.sandbox_options
@options.config_options
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND")
def command(
    vary: str,
    gpus: tuple[str, ...],
    world_sizes: tuple[int, ...],
    jobs: int | None,
    format_: str,
    output: str | None,
    words: tuple[str, ...],
    **flags: Any,
) -> None:
    """Find the largest batch, length or depth that fits on a card, and its speed, with no GPU.

    \b
      kernlint plan --gpu h100 --gpu a100 --vary BATCH=1..512 -- python train.py --batch {BATCH}

    It captures the program at a few values, on fake tensors and in a sandbox, and the answer is one of them.
    It exits 1 if nothing fits on one of the cards, and 2 if the program failed at every value.
    """
    from kernlint.analysis.cards import find_card
    from kernlint.capturing.programs import is_target
    from kernlint.experiment.plan.axis import parse_axis
    from kernlint.experiment.plan.session import PlanRequest, make_plans
    from kernlint.report.json_report import json_text
    from kernlint.report.plan.document import plans_of
    from kernlint.report.plan.text import render_plans_markdown, render_plans_text

    config = reviewing.pop_config(flags)
    if not (names := gpus or list(filter(None, [config.gpu]))):
        raise click.UsageError("name a card with --gpu, such as h100")
    axis = parse_axis(vary, words)
    require_folder_of(output)
    paths = (word.rpartition(":")[0] if is_target(word) else word for word in words)
    reviewing.refuse_to_overwrite(output, [*filter(os.path.isfile, paths), config.file])
    request = PlanRequest(
        words,
        axis,
        cards=list(dict.fromkeys(find_card(name, config.cards) for name in names)),
        world_sizes=list(dict.fromkeys(world_sizes or [None])),
        python=flags["python"] or config.python,
        steps=flags["steps"],
        step=flags["step"],
        policy=options.pop_policy(flags),
        workers=jobs or capture_workers(),
    )
    every = make_plans(request, tell)
    if not any(series.points for series in every):
        raise KernlintError(every[0].failures[min(every[0].failures)])
    plans = plans_of(request, every)
    if format_ == "html":
        from kernlint.report.html import render_plans

        text = render_plans(plans)
    elif format_ == "json":
        text = json_text(plans)
    elif format_ == "markdown":
        text = render_plans_markdown(plans)
    else:
        text = render_plans_text(plans, wants_colour(output))
    emit(text, output)
    raise click.exceptions.Exit(max(0 if plan.best else 1 if plan.memory else 2 for plan in plans.plans))
