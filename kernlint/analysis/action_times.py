"""Puts together the floor, the prediction and the measured time of each launch and library call."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernlint.analysis.arithmetic import call_arithmetic, call_kind, kernel_kind, template_shape
from kernlint.analysis.cost.prediction import Prediction
from kernlint.analysis.figures import spilling
from kernlint.analysis.timing import ActionTime
from kernlint.model.graph import Call, Launch
from kernlint.model.kernel import Kernel

if TYPE_CHECKING:
    from kernlint.analysis.graph import GraphAnalysis

_UNEXPLAINED = 1.5  # times a prediction. How much a kernel spills is what its text shows least


def launch_time(
    analysis: GraphAnalysis, kernel: Kernel | None, launch: Launch | None, key: int
) -> ActionTime:
    traffic = analysis.traffic(kernel, launch) if kernel else None
    measured = analysis.profile.time_us(key) if analysis.profile else None
    kind = kernel_kind(kernel) if kernel else "generated"
    if kernel is None or traffic is None:
        return ActionTime(None, None, measured, kind=kind)
    floor = analysis.rates.roofline_for_bytes(traffic.total)
    if kind == "matmul" and launch and (shape := template_shape(kernel, launch)):
        floor = max(floor, analysis.rates.roofline_for_matmul(shape.operations, shape.dtype))
    prediction = analysis.cost.kernel(kernel, launch)
    if (
        prediction
        and measured
        and measured > _UNEXPLAINED * prediction.us
        and spilling(analysis.configs(kernel))
    ):
        prediction = prediction._replace(
            limited_by="spills", reason="it spills its registers to local memory"
        )
    return ActionTime(traffic.total, floor, measured, prediction, kind)


def call_time(analysis: GraphAnalysis, call: Call, index: int) -> ActionTime:
    run = analysis.graph.run
    sizes = [tensor.bytes for tensor in dict.fromkeys((*call.reads, *call.writes))]
    known = sum(filter(None, sizes))
    size, floor = None if None in sizes else known, analysis.rates.roofline_for_bytes(known)
    if arithmetic := call_arithmetic(call):
        tf32 = not run or run.matmul_precision != "highest"
        floor = max(floor, analysis.rates.roofline_for_matmul(*arithmetic, tf32=tf32))
    devices = {analysis.graph.buffers[tensor.buffer].device for tensor in (*call.reads, *call.writes)}
    prediction: Prediction | None
    if "cpu" in devices and call.target in ("copy_", "to") and len(devices) > 1 and size:
        prediction = analysis.cost.transfer(size // 2)
    else:
        prediction = None if devices == {"cpu"} else analysis.cost.call(call)
    measured = analysis.profile.time_us(index) if analysis.profile else None
    return ActionTime(size, floor, measured, prediction, call_kind(call))
