"""From a journal to the model: what it says of each graph, and of its process."""

from __future__ import annotations

import functools
import os
from collections import defaultdict

from msgspec.structs import asdict

from kernlint.inductor.warnings import wording
from kernlint.inputs.journal import records
from kernlint.inputs.journal.reading import Journal
from kernlint.model.config import LaunchConfig, Resources
from kernlint.model.observed import CallSite, GrowingMemory, ObservedStep
from kernlint.model.process import CompilerEvent, ProcessFacts
from kernlint.model.run import BufferName, ChosenConfig, Layout, Origin, RewriteSite, RunFacts, UserLine
from kernlint.model.source import Location
from kernlint.probe.redaction import redact_all


def run_facts(journal: Journal, key: str) -> RunFacts:
    record, sizes, inputs = journal.graphs[key], journal.sizes.get(key), journal.inputs.get(key)
    usage = journal.usage.get(key) or records.UsageRecord(graph=key)
    known = {at: (_user_line(line[:3]), not line[3]) for at, line in enumerate(record.lines)}

    def origins(
        indices: tuple[int, ...], ops: tuple[str, ...] = (), module: str | None = None
    ) -> tuple[Origin, ...]:
        return tuple(Origin(known[at][0], ops, known[at][1], module) for at in indices if at in known)

    nodes: dict[str, dict[str, tuple[Origin, ...]]] = defaultdict(dict)
    for scope, name, ops, indices, module in record.nodes:
        nodes[scope][name] = nodes[scope].get(name, ()) + origins(indices, ops, module)
    makers = {name: origins(indices, ops, module) for _, name, ops, indices, module in record.buffers}
    return RunFacts(
        torch_version=record.torch,
        triton_version=record.triton,
        gpu_name=record.gpu,
        settings=journal.settings[key],
        matmul_precision=record.matmul_precision,
        group_sizes=record.group_sizes,
        calls_per_step=journal.calls(key),
        compile_site=record.site and _user_line(record.site),
        chosen={name: _chosen(launcher) for name, launcher in journal.chosen.get(key, {}).items()},
        user_lines={name: tuple(map(_user_line, lines)) for name, lines in record.kernel_lines.items()},
        assumptions=(*record.assumptions, *journal.assumptions),
        statement_lines={at: tuple(map(_user_line, lines)) for at, lines in record.statement_lines.items()},
        step=journal.steps.description if journal.steps else None,
        without_gpu=record.without_gpu,
        nodes=dict(nodes),
        noted={line: origins(indices) for line, indices in record.noted},
        buffer_origins={name: found[0] for name, found in makers.items() if found},
        input_names=tuple(name and _input_name(*name) for name in (inputs.names if inputs else ())),
        inputs=_layouts(sizes.inputs) if sizes else (),
        size=sizes.size if sizes else None,
        other_inputs={size: _layouts(other) for size, other in sizes.others} if sizes else {},
        distinct_sizes=sizes.distinct if sizes else None,
        module=record.module,
        static_shapes=record.static_shapes,
        weights_change=usage.weights_change,
        outputs_kept=usage.outputs_kept and _user_line(usage.outputs_kept),
        compile_seconds=journal.seconds.get(key),
        rewrites=record.rewrites,
        rewrite_sites=tuple(map(_rewrite_site, record.rewrite_sites)),
    )


def process_facts(journal: Journal) -> ProcessFacts:
    path = journal.path
    return ProcessFacts(
        Location(path, 1),
        tuple(_event(record, Location(path, number)) for number, record in journal.compiler_events.values()),
        tuple(map(_observed, journal.observed)),
        tuple(journal.watched),
        journal.steps.count if journal.steps else None,
        tuple(map(_growing, journal.growth.lines)),
        journal.growth.goes_on,
    )


def _layouts(inputs: records.Inputs) -> tuple[int | Layout | None, ...]:
    return tuple(Layout(*value) if isinstance(value, tuple) else value for value in inputs)


def _growing(record: records.GrowingLineRecord) -> GrowingMemory:
    line, kept_at = (stored and _user_line(stored) for stored in (record.line, record.kept_at))
    return GrowingMemory(line, kept_at, record.is_kept, record.bytes_per_step, record.bytes)


def _event(record: records.CompilerEventRecord, location: Location) -> CompilerEvent:
    said = wording(record.kind, redact_all(record.reason))
    fields = asdict(record)
    fields.update(reason=said.reason, line=record.line and _user_line(record.line))
    return CompilerEvent(location=location, details=said.details, **fields)


def _observed(record: records.StepRecord) -> ObservedStep:
    fields = asdict(record)
    user_line = functools.cache(_user_line)
    stacks = {
        at: tuple(user_line((*each, "")) for each in stack) for at, stack in fields.pop("stacks").items()
    }
    fields["places"] = tuple(
        CallSite(line and user_line(line), module, function, in_optimizer, stacks.get(callers, ()), no_grad)
        for line, module, function, in_optimizer, callers, no_grad in record.places
    )
    return ObservedStep(**fields)


def _rewrite_site(site: records.RewriteSiteRecord) -> RewriteSite:
    line = site.line and _user_line(site.line)
    return RewriteSite(site.rewrite, site.rewritten, redact_all(site.summary), site.gain_us, line)


def _input_name(name: str, module: str | None, is_weight: bool) -> BufferName:
    return BufferName(name, name, module) if is_weight else BufferName(name)


def _chosen(launcher: records.LauncherRecord) -> ChosenConfig:
    config = LaunchConfig(launcher.blocks, launcher.num_warps, launcher.num_stages or 1)
    used = Resources(launcher.registers, launcher.spill_words, launcher.shared_bytes, evidence="measured")
    return ChosenConfig(config, used)


def _user_line(stored: records.Line) -> UserLine:
    path, line, code = stored
    return UserLine(path.removeprefix(os.path.join(os.getcwd(), "")), max(line, 1), redact_all(code) or None)
