"""Results from a real GPU, as the scores that the search saw."""

import lzma

import msgspec

from kernlint.experiment.verify.result import change_of
from kernlint.experiment.verify.scores import CodeChanges, Score
from kernlint.experiment.verify.variants import Variant
from kernlint.experiment.verify.verdicts import Comparison
from kernlint.model.verification import Verification
from tests.support import ROOT

FOLDER = ROOT / "fixtures" / "verify"


def result_of(name):
    return msgspec.json.decode(lzma.decompress((FOLDER / f"{name}.json.xz").read_bytes()), type=Verification)


def scores_of(result):
    scores = {}
    for row in result.variants[1:]:
        parent = scores[row.builds_on].variant if row.builds_on else None
        variant = Variant(row.kind, change_of(row), parent=parent, id=row.id)
        scores[row.id] = Score(
            variant,
            row.status,
            row.method,
            row.compile_seconds,
            Comparison(
                row.gpu_time_us, row.kernel_time_us, row.wall_time_us, row.peak_bytes, row.by_wall_time
            ),
            row.added_time,
            retimed=row.wall_retimed,
            ran_alone=row.confirmation is not None,
            confirmation=row.confirmation,
            code=CodeChanges(
                row.unsafe, row.findings_gone, row.findings_new, frozenset(variant.change.kernels)
            ),
        )
    return scores
