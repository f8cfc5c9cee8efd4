"""Written by `python -m benchmarks.costs.fit`. `constants.py` says what each is."""

from kernlint.analysis.cost import constants as c

FITTED = c.CostConstants(
    c.KernelConstants(
        launch_us=0.658,
        overlap=2.74,
        memory_efficiency=0.919,
        instruction_cycles=1.23,
        piece_bytes=20.6,
        line_cycles=1.42,
        partial_cycles=3.97,
        atomic_cycles=3.84,
        crowded_cycles=16.4,
        spill_cycles=3.6,
        barrier_cycles=532,
        start_cycles=109,
    ),
    c.MatmulConstants(
        launch_us=3.07,
        memory_efficiency=0.88,
        arithmetic_efficiency=0.836,
        unaligned_share=0.439,
        grouped_share=0.774,
        plain_efficiency=0.757,
        plain_tile_cycles=6110,
        tile_cycles=108,
        small_tile_cycles=1240,
        vector_cycles=342,
        split_us=3.83,
        addend_cycles=0.677,
    ),
    c.ConvolutionConstants(
        launch_us=3.72,
        passes=1.2,
        layout_passes=2.74,
        slowness=1.31,
        input_slowness=2.38,
        weight_slowness=1.41,
        strided_slowness=1.74,
        tile_cycles=268,
        fewest_inputs=49.7,
        fewest_outputs=110,
        image_slowness=17.2,
        image_cycles=4.64,
        image_result_cycles=0.253,
        image_weight_slowness=1.3,
        image_weight_cycles=17.9,
        merged_channels=17.3,
        depthwise_slowness=4.97,
        depthwise_cycles=0.111,
        depthwise_backward_slowness=9.03,
        planar_slowness=15.4,
        planar_backward_slowness=58,
        planar_cycles=1.55,
    ),
    {
        "cudnn": c.AttentionConstants(
            5.91, 0.116, 0.101, 0.145, 0.102, 0.056, 1.41, 0.311, 1730, 0.356, 2, 0.5
        ),
        "flash": c.AttentionConstants(14.9, 0.219, 0.106, 0.326, 0.066, 0.1, 0.1, 0.111, 4170, 0.274, 2, 0.5),
        "efficient": c.AttentionConstants(
            11.8, 0.209, 0.102, 1.15, 0.373, 0.155, 0.117, 0.512, 1910, 0.19, 3.44, 1.18
        ),
        "cudnn backward": c.AttentionConstants(
            17.2, 1.33, 1.53, 0.957, 0.321, 0.08, 1.74, 0.254, 6020, 2.99, 2, 0.5
        ),
        "flash backward": c.AttentionConstants(
            58.7, 1.39, 3.22, 0.727, 0.175, 0.2, 0.2, 0.438, 2310, 0.254, 2, 0.5
        ),
        "efficient backward": c.AttentionConstants(
            30.6, 0.289, 2.5, 1.85, 0.835, 0.131, 0.172, 0.886, 3480, 0.205, 2.42, 0.5
        ),
        "flex": c.AttentionConstants(4.53, 0.196, 0.099, 2.01, 0.059, 0.1, 0.1, 0.2, 2250, 0.629, 2, 0.708),
        "tiles": c.AttentionConstants(6, 0.2, 0.1, 0.8, 0.1, 0.1, 0.1, 0.2, 3000, 0.3, 2, 0.5),
        "flex backward": c.AttentionConstants(
            18.7, 0.303, 0.104, 1.76, 0.119, 0.2, 0.2, 0.4, 3500, 0.31, 2, 5.11
        ),
        "tiles backward": c.AttentionConstants(12, 0.3, 0.1, 1.2, 0.12, 0.2, 0.2, 0.4, 3000, 0.3, 2, 0.5),
        "flex tf32": c.AttentionConstants(5.5, 0.2, 0.1, 5.36, 0.0533, 0.1, 0.1, 0.2, 2760, 0.328, 2, 0.5),
        "flex tf32 backward": c.AttentionConstants(
            12.8, 0.3, 0.0999, 18.2, 0.13, 0.2, 0.2, 0.4, 3100, 0.279, 2, 0.5
        ),
        "flex fp32": c.AttentionConstants(5.4, 0.2, 0.0997, 8.13, 0.0571, 0.1, 0.1, 0.2, 2710, 0.319, 2, 0.5),
        "flex fp32 backward": c.AttentionConstants(
            12.7, 0.3, 0.1, 16.1, 0.122, 0.2, 0.2, 0.4, 3080, 0.294, 2, 0.5
        ),
    },
    {
        "pointwise": c.OperatorConstants(1.4, 1.07, 0.0472, 0.5, 50),
        "fill": c.OperatorConstants(1.01, 1.03, 0.0456, 0.5, 50),
        "check": c.OperatorConstants(1.92, 1.1, 0.05, 0.5, 50),
        "concatenation": c.OperatorConstants(1.68, 1.17, 0.0491, 0.5, 50),
        "function": c.OperatorConstants(1.24, 1.08, 0.217, 0.5, 50),
        "random": c.OperatorConstants(1.69, 1.19, 0.509, 0.5, 50),
        "conversion": c.OperatorConstants(2.78, 1.26, 0.669, 0.5, 50),
        "strided": c.OperatorConstants(1.49, 1.17, 0.696, 0.5, 50),
        "rearrangement": c.OperatorConstants(1.93, 2.13, 0.941, 0.5, 50),
        "gather": c.OperatorConstants(2.68, 1.21, 0.1, 0.5, 149),
        "bag": c.OperatorConstants(3, 1.1, 0.6, 0.5, 50),
        "transposition": c.OperatorConstants(1.65, 0.706, 1.86, 0.5, 50),
        "search": c.OperatorConstants(3, 1.1, 1.5, 0.5, 50),
        "pooling": c.OperatorConstants(3.52, 1.02, 0.767, 0.5, 50),
        "scatter": c.OperatorConstants(2.95, 2.2, 2.12, 0.5, 50),
        "resampling": c.OperatorConstants(2.98, 3.19, 0.307, 0.5, 50),
        "pooling backward": c.OperatorConstants(3.33, 1.09, 4.5, 0.5, 50),
        "softmax": c.OperatorConstants(3.18, 2.01, 0.662, 0.798, 10),
        "short softmax": c.OperatorConstants(1.48, 1.07, 0.358, 0.5, 13.6),
        "softmax backward": c.OperatorConstants(1.61, 1.45, 0.222, 0.5, 7.36),
        "norm": c.OperatorConstants(2.8, 1.37, 0.212, 0.5, 384),
        "norm backward": c.OperatorConstants(25.7, 1.94, 0.428, 0.5, 215),
        "batch norm": c.OperatorConstants(33.8, 2.13, 1.33, 1.83, 50),
        "batch norm backward": c.OperatorConstants(4.77, 3.54, 0.877, 3.99, 50),
        "spread batch norm": c.OperatorConstants(8, 2, 0.8, 0.5, 50),
        "foreach": c.OperatorConstants(1.7, 1.17, 0.0582, 0.613, 50),
        "foreach reduction": c.OperatorConstants(2.35, 1.32, 0.0563, 0.294, 50),
        "fused optimizer": c.OperatorConstants(15.5, 1.2, 0.0501, 0.335, 50),
        "outer softmax": c.OperatorConstants(3.48, 2.81, 0.713, 186, 50),
        "outer scan": c.OperatorConstants(2.45, 0.995, 0.569, 757, 50),
        "reduction": c.OperatorConstants(2.63, 1.05, 0.201, 0.5, 51.4),
        "outer reduction": c.OperatorConstants(9.6, 1.2, 0.208, 0.666, 50),
        "block mask": c.OperatorConstants(2, 1.1, 0.2, 0.5, 50),
        "group norm": c.OperatorConstants(8.19, 3.47, 0.833, 1.77, 50),
        "scan": c.OperatorConstants(2.84, 2.77, 0.969, 5.13, 1590),
        "resampling backward": c.OperatorConstants(5.98, 1.99, 3.36, 0.5, 50),
        "compaction": c.OperatorConstants(20, 2, 1, 0.5, 50),
        "selection": c.OperatorConstants(24, 3.89, 3.29, 0.5, 326),
        "sorted scatter": c.OperatorConstants(50, 1.63, 0.258, 0.5, 60.7),
        "embedding backward": c.OperatorConstants(191, 1.9, 0.323, 0.5, 33.2),
        "short sort": c.OperatorConstants(14.9, 1.94, 5.01, 0.5, 1210),
        "sort": c.OperatorConstants(56.2, 14.9, 2.02, 0.5, 50),
        "fft": c.OperatorConstants(9.15, 0.989, 0.413, 0.5, 50),
    },
)
