"""Written by `python -m benchmarks.costs.fit`. `constants.py` says what each is."""

from kernlint.analysis.cost import constants

FITTED = constants.CostConstants(
    constants.KernelConstants(
        launch_us=0.652,
        overlap=2.68,
        memory_efficiency=0.916,
        instruction_cycles=1.21,
        piece_bytes=21,
        line_cycles=1.38,
        partial_cycles=3.8,
        atomic_cycles=3.8,
        crowded_cycles=16.3,
        spill_cycles=3.64,
        barrier_cycles=541,
        start_cycles=106,
    ),
    constants.LibraryConstants(
        memory_efficiency=0.824,
        arithmetic_efficiency=0.826,
        older_share=0.381,
        matmul_us=3.27,
        tile_cycles=1410,
        addend_passes=6.37,
        attention_us=10.1,
        score_cycles=0.0592,
        backward_matmuls=5.93,
        gradient_passes=5.41,
        efficient_slowness=1.57,
        backward_slowness=1.85,
        fewest_inputs=41.9,
        odd_channels=58,
        depthwise_slowness=4.91,
        planar_slowness=3.59,
    ),
)
