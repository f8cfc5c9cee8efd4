"""`kernlint check`"""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kernlint.cli import options, reviewing
from kernlint.cli.output import tell
from kernlint.errors import KernlintError

if TYPE_CHECKING:
    from kernlint.engine.result import Report
    from kernlint.project.config import CheckTarget, Config

_EXAMPLE = """
  [tool.kernlint]
  targets = ["python train.py"]  # or "model.py:build", a function that returns one step
  gpu = "h100"
  dumps = ["dumps/*.log"]"""


@click.command("check")
@options.report_options
@click.option(
    "--write-baseline",
    is_flag=False,
    flag_value="",
    metavar="[FILE]",
    help="Accept the findings and the steps as they are, in the project's baseline or in FILE, and exit 0.",
)
@options.python_option
@click.option("--compile", is_flag=True, help="Compile the kernels whose registers are in doubt.")
@options.allow_incomplete_option
@options.sandbox_options
@options.rule_options
@options.dump_options
@options.config_option
def command(baseline: str | None, write_baseline: str | None, **flags: Any) -> None:
    """Check the targets and dumps that the project lists, against its baseline.

    The list is in kernlint.toml, or under [tool.kernlint] in pyproject.toml. A target is run on
    fake tensors, with no GPU, and again only when a file or variable that it read has changed.
    """
    from kernlint.analysis.cards import find_card
    from kernlint.inputs.capture_files import is_capture_folder
    from kernlint.project.merge import merge_reports
    from kernlint.project.review import Review
    from kernlint.project.targets import captured, project_python

    config = reviewing.pop_config(flags)
    reporting = reviewing.pop_reporting(flags, config)
    output = reporting.output
    if not config.targets and not config.dumps:
        lack = f"{config.file} lists no targets or dumps" if config.file else "no configuration was found"
        raise KernlintError(f"nothing to check: {lack}. In pyproject.toml, write for example:{_EXAMPLE}")
    if write_baseline == "":
        write_baseline = baseline or config.baseline_path
    baseline = baseline or (None if write_baseline else reviewing.project_baseline(config))
    dumps = config.dump_paths()
    words = (word for target in config.targets for word in target.command or target.name.split(":")[:1])
    programs = (os.path.relpath(config.root / word) for word in words)
    reviewing.refuse_to_overwrite(output, (*dumps, *programs, baseline, write_baseline, config.file))
    accepted = reviewing.open_baselines(baseline, write_baseline)

    flags["writable"] += config.writable
    flags["allow_network"] |= config.allow_network
    policy = options.pop_policy(flags)
    keywords = reviewing.with_config(flags, config)
    keywords["compile"] |= config.compile
    if config.targets or keywords["compile"]:
        keywords["python"] = project_python(keywords["python"], config.root)
    targets = _named_targets(config, flags["gpu"])
    # A baseline knows a program by its name, which must not depend on the current folder.
    paths = {os.path.relpath(path, config.root): path for path in dumps}
    logs = [name for name, path in paths.items() if not is_capture_folder(path)]

    def analyze(name: str, path: str, budgets: Mapping[str, float], **own: Any) -> Report:
        earlier_step = accepted and accepted.step_of(name, [*paths, *targets], logs)
        return _analyze(path, {**config.budgets, **budgets}, keywords | own | {"earlier_step": earlier_step})

    reports = {name: analyze(name, path, {}) for name, path in paths.items()}
    with contextlib.ExitStack() as stack:
        scratch = None if keywords["cache"] else Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, (target, gpu) in targets.items():
            card = find_card(gpu, config.cards)
            folder = captured(target, card, keywords["python"], config.root, scratch, policy, tell)
            reports[name] = analyze(name, str(folder), target.budgets, gpu=gpu, torch=None)
    review = Review(merge_reports(reports))
    reviewing.conclude(reviewing.judge(review, reporting, accepted, write_baseline), output)


def _named_targets(config: Config, named_gpu: str | None) -> dict[str, tuple[CheckTarget, str]]:
    """Each with its card."""
    named = {}
    for number, target in enumerate(config.targets, 1):
        gpu = named_gpu or target.gpu or config.gpu
        if gpu is None:
            raise KernlintError(f'{config.file}: {target.name} needs a card, such as gpu = "h100"')
        is_repeated = sum(other.name == target.name for other in config.targets) > 1
        named[f"{target.name} (target {number}, on {gpu})" if is_repeated else target.name] = target, gpu
    return named


def _analyze(path: str, budgets: Mapping[str, float], keywords: dict[str, Any]) -> Report:
    from kernlint.engine.result import BUDGET_RULE
    from kernlint.project.review import for_a_gate

    if budgets:
        limits = {**budgets, **keywords["options"].get(BUDGET_RULE, {})}
        keywords = keywords | {
            "options": {**keywords["options"], BUDGET_RULE: limits},
            "select": keywords["select"] and (*keywords["select"], BUDGET_RULE),
        }
    return for_a_gate(options.run_analysis([path], **keywords))
