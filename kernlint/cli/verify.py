"""`kernlint verify`"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kernlint.cli import reviewing
from kernlint.cli.options import pop_policy, sandbox_options
from kernlint.cli.output import emit, tell, wants_colour
from kernlint.errors import KernlintError

if TYPE_CHECKING:
    from kernlint.experiment.verify.request import Request
    from kernlint.model.verification import Verification

_POSITIVE = click.IntRange(min=1)


@click.command("verify")
@click.argument("command", nargs=-1, metavar="-- COMMAND | FILE.py:FUNCTION")
@click.option(
    "--gpu",
    metavar="NAME",
    help="Preview with no GPU: generate each variant's code for this card, and estimate its figures.",
)
@click.option(
    "--goal",
    type=click.Choice(["time", "memory"]),
    default="time",
    show_default=True,
    help="What to save. Saving memory may cost time.",
)
@click.option(
    "--max-memory",
    metavar="SIZE",
    help="Choose only a variant whose peak fits in this, as in 40GiB, even if it is slower.",
)
@click.option(
    "--from",
    "saved",
    type=click.Path(readable=False),
    metavar="RESULT",
    help="Print a saved result, and run nothing.",
)
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    help="Also try this Inductor option, store=OP or aten=OP. "
    "Repeat it for more variants; join with commas for one.",
)
@click.option(
    "--against",
    multiple=True,
    metavar="COMMAND",
    help="Also measure this command: another commit, or another torch.",
)
@click.option(
    "--max-remedies",
    type=click.IntRange(min=0),
    metavar="N",
    help="How many of kernlint's own proposals to try. By default, as many as there is time for.",
)
@click.option(
    "--rounds",
    type=_POSITIVE,
    metavar="N",
    help="How many fresh processes confirm the choice, and time each --set and --against. "
    "By default, as few as decide.",
)
@click.option(
    "--step",
    metavar="UNIT",
    help="What a step is: optimizer, update, backward, replay, call or [FILE.py:]FUNCTION, "
    "with :N for every Nth. By default it is detected.",
)
@click.option(
    "--skip",
    type=_POSITIVE,
    metavar="N",
    help="Start timing after N steps. By default, timing starts when nothing compiles any more.",
)
@click.option(
    "--steps",
    type=_POSITIVE,
    default=10,
    show_default=True,
    metavar="N",
    help="How many steps a fresh process times.",
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**31),
    default=0,
    show_default=True,
    metavar="N",
    help="Seeds Python, NumPy and torch in every run.",
)
@click.option(
    "--budget",
    metavar="TIME",
    help="How long to search, as in 90s, 20m or 2h. The most promising variants come first.",
)
@click.option(
    "--timeout",
    metavar="TIME",
    help="Give up on a run after this long. By default, ten times what the first run took.",
)
@click.option(
    "--resume", is_flag=True, help="Go on with an earlier verification in --dir, keeping what it measured."
)
@click.option(
    "--dir",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=".kernlint-verify",
    show_default=True,
    help="Where caches, logs and result.json go.",
)
@click.option(
    "-j",
    "--jobs",
    type=_POSITIVE,
    metavar="N",
    help="Try variants in N copies of the program side by side, which must fit in the GPU's memory. "
    "By default one, or with --gpu one for each core.",
)
@click.option("--python", metavar="PATH", help="The Python that has torch.")
@sandbox_options
@reviewing.config_option
@reviewing.no_config_option
@click.option(
    "--format", "form", type=click.Choice(["text", "json", "html"]), default="text", show_default=True
)
@click.option("-o", "--output", metavar="FILE", help="Write the report here.")
def command(form: str, output: str | None, saved: str | None, **options: Any) -> None:
    """Find the change that makes a program fastest, and prove it.

    The program runs unmodified, a few times, and is stopped before its end. A sandbox keeps it from
    your files and the network.

    \b
      kernlint verify -- python train.py
      kernlint verify --gpu h100 -- python train.py
      kernlint verify --set triton.mix_order_reduction=False -- torchrun --nproc-per-node 8 train.py
      kernlint verify --goal memory --python .venv/bin/python bench.py:make_step

    Exit codes: 0 measured, 1 a variant changed the results, 2 the program could not be measured.
    """
    from kernlint.experiment.verify.result import read_result

    if bool(saved) == bool(options["command"]):
        raise click.UsageError("give either a command to run or --from RESULT")
    saved_as = saved or str(options["folder"] / "result.json")
    if saved:
        reviewing.refuse_to_overwrite(output, (saved,))
    result = read_result(saved) if saved else _verify(options, output, form)
    emit(_render(result, form, saved_as, wants_colour(output)), output)
    if not saved:
        tell(f"the result is in {saved_as}")
    was_interrupted = result.stopped == "interrupt" and not saved
    raise click.exceptions.Exit(130 if was_interrupted else int(result.changed_results))


def _verify(options: dict[str, Any], output: str | None, form: str) -> Verification:
    from kernlint.experiment.verify.session import verify
    from kernlint.experiment.verify.workspace import RESULT, retire_result

    retire_result(options["folder"])
    if output not in (None, "-") and not os.path.isdir(os.path.dirname(output or "") or "."):
        raise KernlintError(f"cannot write {output}: its folder does not exist")
    scripts = [word.partition(".py:")[0] + ".py" if ".py:" in word else word for word in options["command"]]
    reviewing.refuse_to_overwrite(output, [path for path in scripts if os.path.isfile(path)])
    if output and form != "json" and Path(output).resolve() == (options["folder"] / RESULT).resolve():
        raise KernlintError(f"-o would replace the result in {output}: choose another file")
    return verify(_request(options), tell)


def _request(options: dict[str, Any]) -> Request:
    from kernlint.experiment.verify import request
    from kernlint.probe.steps.watcher import parse_unit
    from kernlint.project.table import TomlTable

    if options["max_remedies"] == 0 and not (options["settings"] or options["against"]):
        raise KernlintError("with --max-remedies 0 there is nothing to try: add --set or --against")
    if options["step"] is not None:
        try:
            parse_unit(options["step"])
        except ValueError as error:
            raise KernlintError(f"--step: {error}") from error
    options["settings"] = tuple(map(request.parse_settings, options["settings"]))
    options["against"] = tuple(map(request.parse_command, options["against"]))
    for name in ("budget", "timeout"):
        options[name] = options[name] and request.parse_duration(options[name]) or None
    if (size := options["max_memory"]) is not None:
        given = int(size) if size.isdecimal() else size
        options["max_memory"] = TomlTable({"--max-memory": given}, "verify", "", None).size("--max-memory")
    config = reviewing.project_config(options.pop("config_file"), options.pop("no_config"))
    policy = pop_policy(options)
    return request.Request(**options, policy=policy, cards=tuple(config.cards))


def _render(result: Verification, form: str, saved_as: str, colour: bool) -> str:
    if form == "json":
        from kernlint.experiment.verify.result import to_json

        return to_json(result)
    if form == "html":
        from kernlint.report import html

        return html.render_verification(result)
    from kernlint.report.verify.terminal import render_verification

    return render_verification(result, saved_as, colour)
