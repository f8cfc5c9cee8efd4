import itertools
import subprocess
from pathlib import Path

import pytest

from kernlint.analysis.cards import CARDS
from kernlint.analysis.occupancy import occupancy, register_budget, resident_blocks
from tests.support import torch_python

H100 = CARDS["h100"]

ASK_CUDA = """
#include <stdio.h>
#include <cuda_occupancy.h>
int main() {
    cudaOccDeviceProp card; cudaOccFuncAttributes kernel; cudaOccDeviceState state; cudaOccResult result;
    int threads; size_t shared;
    card.maxThreadsPerBlock = kernel.maxThreadsPerBlock = 1024;
    card.regsPerBlock = card.regsPerMultiprocessor = 65536;
    card.warpSize = 32; card.sharedMemPerBlock = 49152; card.numSms = 1;
    kernel.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN;
    while (scanf("%d %d %d %zu %zu %d %d %zu", &card.computeMajor, &card.computeMinor,
                 &card.maxThreadsPerMultiprocessor, &card.sharedMemPerMultiprocessor,
                 &card.reservedSharedMemPerBlock, &threads, &kernel.numRegs, &shared) == 8) {
        card.sharedMemPerBlockOptin = card.sharedMemPerMultiprocessor - card.reservedSharedMemPerBlock;
        kernel.maxDynamicSharedSizeBytes = card.sharedMemPerBlockOptin;
        if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &card, &kernel, &state, threads, shared))
            return 1;
        printf("%d\\n", result.activeBlocksPerMultiprocessor);
    }
}
"""


@pytest.mark.parametrize(("threads", "budget"), [(32, 255), (256, 255), (512, 128), (1024, 64)])
def test_the_budget_is_the_register_file_over_the_threads(threads, budget):
    assert register_budget(H100, threads) == budget


def test_two_more_registers_can_halve_the_resident_blocks():
    assert (occupancy(H100, 512, 64), occupancy(H100, 512, 66)) == (0.5, 0.25)
    assert register_budget(H100, 512, blocks=2) == 64


def test_too_much_shared_memory_cannot_be_launched():
    assert [resident_blocks(H100, 128, 32, size) for size in (232448, 232449)] == [1, 0]


@pytest.mark.torch
def test_resident_blocks_equal_those_of_cudas_own_calculator(tmp_path):
    environment = Path(torch_python("2.16")).parent.parent
    header = next(environment.glob("lib/*/site-packages/nvidia/*/include/cuda_occupancy.h"))
    (tmp_path / "ask.cpp").write_text(ASK_CUDA)
    subprocess.run(["c++", "-I", header.parent, "ask.cpp", "-o", "ask"], cwd=tmp_path, check=True)
    cases = list(
        itertools.product(
            {card.cc: card for card in CARDS.values()}.values(),
            (32, 64, 96, 128, 256, 512, 1024),
            (16, 32, 33, 40, 64, 66, 80, 96, 128, 129, 168, 169, 255),
            (0, 100, 8192, 20000, 49152, 65536, 101376, 101377, 232448, 232449),
        )
    )
    lines = "\n".join(
        f"{card.cc // 10} {card.cc % 10} {card.threads_per_sm} {card.shared_per_sm} "
        f"{card.shared_reserved_per_block} {threads} {registers} {shared}"
        for card, threads, registers, shared in cases
    )
    answers = subprocess.run([tmp_path / "ask"], input=lines, capture_output=True, text=True, check=True)
    assert [resident_blocks(*case) for case in cases] == [*map(int, answers.stdout.split())]
