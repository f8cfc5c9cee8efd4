"""Other programs with the faults of the fleet's reports, and sound ones that resemble them."""

import pytest

from tests.rules.support import findings, only, warned_rules

# For each rule: its dumps in fixtures/dumps/kinds, each with some of the finding's data.
FAULTS = {
    "unfused-attention": {
        "einsum_attention": {"blocker": "nothing", "head_width": 64},
        "dynamic_attention": {"shape": (72, 1500, 1500)},
        "padded_attention": {"blocker": "nothing"},
        "single_head_attention": {"blocker": "nothing"},
        "capped_attention": {"blocker": "score function"},
        "torch_2.16/capped_attention": {"blocker": "score function"},
        "returned_attention": {"blocker": "returned weights"},
        "attention_module": {"blocker": "returned weights"},
        "sigmoid_attention": {"blocker": "no softmax"},
        "fp32_gqa": {"blocker": "shared heads"},
        "wide_gqa": {"blocker": "shared heads", "head_width": 320},
        "three_dimensional_attention": {"blocker": "rank"},
        "odd_head_attention": {"blocker": "head width"},
        "expanded_mask_attention": {"blocker": "mask"},
        "strided_attention": {"blocker": "strides"},
    },
    "dense-attention-mask": {
        "window_mask_trained": {"pattern": "positional", "skippable_share": pytest.approx(0.92, abs=0.03)},
        "torch_2.16/window_mask_trained": {"pattern": "positional"},
        "document_mask": {"pattern": "documents", "skippable_share": pytest.approx(0.49, abs=0.03)},
    },
    "unused-output": {
        "returned_logits": {"bytes": 8192 * 50304 * 2},
        "torch_2.16/returned_logits": {"bytes": 8192 * 50304 * 2},
        "returned_states": {"bytes": 4 * 65536 * 1024 * 2},
    },
    "thin-matmul": {
        "weighted_experts": {"m": 1},
        "torch_2.16/weighted_experts": {"m": 1},
        "rotated_points": {"n": 1},
        "outer_state": {"k": 1},
        "row_dots": {"calls": 3},
    },
    "expanded-operand": {
        "gathered_experts": {"kind": "gather", "bytes": 512 << 20},
        "torch_2.16/gathered_experts": {"kind": "gather"},
        "gathered_adapters": {"kind": "gather"},
        "quantized_experts": {"kind": "gather"},
        "relative_positions": {"kind": "gather"},
        "paged_cache": {"kind": "gather"},
        "broadcast_operand": {"kind": "expansion"},
        "repeated_context": {"kind": "expansion", "reader": "mm"},
        "unfolded_patches": {"kind": "windows"},
    },
    "second-read": {
        "group_int8_cast": {"group": 128},
        "tile_fp8_cast": {"group": 128 * 128},
        "torch_2.16/tile_fp8_cast": {"group": 128 * 128},
        "head_norm": {"group": 128},
        "two_way_cast": {"kind": "independent"},
    },
    "short-convolution": {
        "causal_conv": {"taps": 3, "calls": 1},
        "torch_2.16/causal_conv": {"taps": 3},
        "gated_conv_trained": {"taps": 4, "calls": 2},
    },
    "idle-tensors": {"checkpointed_views": {}},
    "unrolled-gradient": {"cumprod_rows": {"loops": 1}},
    "input-copy": dict.fromkeys(
        (
            "cache_read_late",
            "cache_delta",
            "queue_scores",
            "cache_history",
            "cache_slice_read_late",
            "torch_2.16/cache_delta",
        ),
        {"copies": 2},
    ),
}
SOUND = {
    "unfused-attention": """expert_mlp linear_attention returned_logits torch_2.16/fp32_gqa
        torch_2.16/wide_gqa torch_2.16/three_dimensional_attention""",
    "unused-output": "detached_logits output_and_balance_loss",
    "thin-matmul": "batched_vectors gathered_experts torch_2.16/outer_state",
    "expanded-operand": "embedding_then_linear padded_attention rotated_points",
    "second-read": """tensor_fp8_cast column_standardization linear_attention tile_fp8_cast_reshaped_last
        head_norm_reshaped_last torch_2.16/group_int8_cast""",
    "short-convolution": "long_conv channels_first_conv",
    "idle-tensors": "checkpointed_once",
    "unrolled-gradient": "recurrent_cell running_softmax torch_2.16/cumprod_rows",
    "input-copy": "cache_written_last cache_read_late_in_order",
}


@pytest.mark.parametrize(("rule", "name"), [(rule, name) for rule, names in FAULTS.items() for name in names])
def test_the_fault_draws_one_warning(rule, name):
    finding, expected = only(rule, f"kinds/{name}"), FAULTS[rule][name]
    assert {key: finding.data[key] for key in expected} == expected
    assert [each for each in warned_rules(f"kinds/{name}") if each in FAULTS] == [rule]


@pytest.mark.parametrize(
    ("rule", "name"), [(rule, name) for rule, names in SOUND.items() for name in names.split()]
)
def test_silent(rule, name):
    assert findings(rule, f"kinds/{name}") == []


@pytest.mark.parametrize(
    ("rule", "name", "is_offered"),
    [
        ("unfused-attention", "three_dimensional_attention", True),
        ("thin-matmul", "outer_state", True),
        ("thin-matmul", "weighted_experts", False),
        ("second-read", "group_int8_cast", True),
        ("second-read", "tile_fp8_cast", False),
    ],
)
def test_a_later_release_is_offered_only_where_its_dump_is_sound(rule, name, is_offered):
    remedies = only(rule, f"kinds/{name}").remedies
    assert any("torch 2.15" in remedy.summary for remedy in remedies) == is_offered
    assert (findings(rule, f"kinds/torch_2.16/{name}") == []) == is_offered


@pytest.mark.parametrize("release", ["", "torch_2.16/"])
def test_a_cache_whose_old_value_is_read_is_told_to_write_last(release):
    finding = only("input-copy", f"kinds/{release}cache_read_late")
    assert finding.message.endswith("because its old value is read after the write")
    assert finding.remedies[0].summary.startswith("do the write last")
    assert finding.remedies[1].options == {"reorder_for_locality": False}


def test_one_finding_covers_forward_and_backward():
    finding = only("unfused-attention", "kinds/capped_attention")
    assert len({place.graph for place in finding.occurrences}) == 2
    assert findings("repeated-kv", "kinds/fp32_gqa") == findings("fp32-matmul", "kinds/fp32_gqa") == []
