"""ATen's operators whose work goes with the size of their tensors, by how they go through them.

An operator that is not here, and has no shape in `arithmetic`, gets no time: a factorization, a distance, a
sparse product, a custom operator. An in-place form counts as the plain one.
"""

from __future__ import annotations

import re

from kernlint.model.graph import Call
from kernlint.model.rewrite_ops import rewrite_op

_NAMESPACES = ("", "aten", "prims", "inductor", "fsdp")
_NAMES = {
    "pointwise": """
        __irshift__ __lshift__ __rshift__ _add_relu _amp_update_scale _conj_physical
        _fake_quantize_per_tensor_affine_cachemask_tensor_qparams _masked_scale _prelu_kernel
        _prelu_kernel_backward _thnn_fused_gru_cell _thnn_fused_gru_cell_backward
        _thnn_fused_lstm_cell _thnn_fused_lstm_cell_backward_impl abs add addcdiv addcmul addr angle
        binary_cross_entropy_backward bitwise_and bitwise_left_shift bitwise_not bitwise_or
        bitwise_right_shift bitwise_xor ceil celu clamp clamp_max clamp_min complex conj_physical
        copysign deg2rad div elu elu_backward eq exp exp2 expm1
        fake_quantize_per_channel_affine_cachemask fake_quantize_per_tensor_affine_cachemask floor
        floor_divide fmax fmin frac frexp ge glu glu_backward gt hardshrink hardshrink_backward
        hardsigmoid hardsigmoid_backward hardswish hardswish_backward hardtanh hardtanh_backward
        heaviside huber_loss_backward hypot isinf isnan isneginf isposinf ldexp le leaky_relu
        leaky_relu_backward lerp linalg_cross log log10 log2 log_sigmoid_backward
        log_sigmoid_forward logical_and logical_not logical_or logical_xor logit_backward lt
        masked_fill maximum minimum mish_backward mse_loss_backward mul nan_to_num
        native_dropout_backward ne neg nextafter polar rad2deg reciprocal relu round rsqrt rsub
        sgn sigmoid sigmoid_backward sign signbit silu silu_backward smooth_l1_loss_backward
        soft_margin_loss_backward softplus_backward softshrink softshrink_backward sqrt sub tanh
        tanh_backward threshold threshold_backward trunc where
    """,
    "function": """
        acos acosh asin asinh atan atan2 atanh cos cosh digamma erf erfc erfinv fmod gcd gelu
        gelu_backward i0 lcm lgamma log1p logaddexp logaddexp2 logit mish mvlgamma polygamma pow
        remainder sin sinc sinh softplus special_entr special_erfcx special_i0e special_i1
        special_i1e special_log_ndtr special_ndtri special_xlog1py tan xlogy
    """,
    "copy": """
        clone copy _to_copy to lift_fresh_copy alias_copy as_strided_copy detach_copy diagonal_copy
        expand_copy narrow_copy permute_copy select_copy slice_copy squeeze_copy t_copy
        transpose_copy unfold_copy unsqueeze_copy view_copy _reshape_copy convert_element_type
    """,
    "fill": """
        zero fill zeros ones full zeros_like ones_like full_like new_zeros new_ones new_full
        scalar_tensor arange linspace logspace eye iota tril_indices triu_indices hann_window
        hamming_window blackman_window bartlett_window fft_fftfreq fft_rfftfreq nll_loss_backward
        nll_loss2d_backward
    """,
    "random": """
        rand randn randint rand_like randn_like randint_like random uniform normal normal_functional
        bernoulli exponential log_normal cauchy geometric native_dropout _fused_dropout
        rrelu_with_noise inductor_seeds
    """,
    "concatenation": """
        cat stack _stack _chunk_cat split_with_sizes_copy split_copy unbind_copy all_gather_copy_in
        chunk_cat
    """,
    "rearrangement": """
        flip roll rot90 repeat repeat_interleave tril triu constant_pad_nd pixel_shuffle
        pixel_unshuffle channel_shuffle slice_backward select_backward diagonal_backward diag_embed
        block_diag slice_scatter select_scatter diagonal_scatter as_strided_scatter im2col
        affine_grid_generator cudnn_affine_grid_generator _pack_padded_sequence reflection_pad1d
        reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    """,
    "gather": """
        embedding index _unsafe_index _unsafe_masked_index index_select gather take nll_loss_forward
        nll_loss2d_forward
    """,
    "bag": "_embedding_bag _embedding_bag_forward_only",
    "search": "searchsorted bucketize",
    "scatter": """
        scatter scatter_add scatter_reduce index_add index_reduce index_copy index_fill index_put
        _index_put_impl _unsafe_index_put put histc bincount max_unpool2d max_unpool3d
    """,
    "embedding backward": """
        embedding_dense_backward _embedding_bag_backward _embedding_bag_dense_backward
    """,
    "reduction": """
        _aminmax _is_all_true _is_any_true all allclose amax amin aminmax any argmax argmin
        batch_norm_backward_reduce batch_norm_gather_stats batch_norm_gather_stats_with_counts
        batch_norm_stats binary_cross_entropy binary_cross_entropy_with_logits count_nonzero dist
        equal huber_loss linalg__powsum linalg_vector_norm logsumexp max mean min mse_loss nansum
        norm prod segment_reduce smooth_l1_loss soft_margin_loss std std_mean sum trace var var_mean
    """,
    "softmax": "_softmax _log_softmax _safe_softmax _masked_softmax softmax log_softmax",
    "softmax backward": """
        _softmax_backward_data _log_softmax_backward_data _masked_softmax_backward
    """,
    "norm": "native_layer_norm _fused_rms_norm _weight_norm_interface renorm",
    "norm backward": """
        native_layer_norm_backward _fused_rms_norm_backward _weight_norm_interface_backward
        native_group_norm_backward
    """,
    "group norm": "native_group_norm",
    "batch norm": """
        native_batch_norm cudnn_batch_norm _native_batch_norm_legit
        _native_batch_norm_legit_functional _native_batch_norm_legit_no_training
        _batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional
        batch_norm_elemt
    """,
    "batch norm backward": """
        native_batch_norm_backward cudnn_batch_norm_backward batch_norm_backward
        batch_norm_backward_elemt
    """,
    "scan": """
        cumsum cumprod cummax cummin _cummax_helper _cummin_helper logcumsumexp _logcumsumexp
    """,
    "compaction": """
        nonzero nonzero_static masked_select masked_scatter masked_scatter_backward
        unique_consecutive
    """,
    "selection": "topk kthvalue median nanmedian multinomial",
    "sort": "sort argsort mode _unique _unique2 randperm isin",
    "fft": "_fft_c2c _fft_c2r _fft_r2c",
}
_FAMILIES = {name: family for family, names in _NAMES.items() for name in names.split()}
_PATTERNS = {
    "foreach reduction": re.compile(r"_foreach_(norm|max|powsum)$"),
    "foreach": re.compile(r"_foreach_(?!mm$)|_amp_foreach_"),
    "fused optimizer": re.compile(r"_fused_(adamw?|sgd|adagrad)$"),
    "pooling backward": re.compile(r"\w*pool[123]d\w*_backward$"),
    "pooling": re.compile(r"\w*pool[123]d(_with_indices)?$"),
    "resampling backward": re.compile(r"\w*(upsample|grid_sampler|_pad[123]d|unfold)\w*_backward$|col2im$"),
    "resampling": re.compile(r"_?upsample_|(cudnn_)?grid_sampler"),
    "check": re.compile(r"_local_scalar_dense$|_(functional_)?assert_|_linalg_check_errors$"),
}


def plain_name(call: Call) -> str:
    """Without its namespace, and the mark of an in-place form."""
    name = call.target.rpartition(".")[2]
    return name if name.endswith("__") else name.removesuffix("_")


def family_of(call: Call) -> str | None:
    if rewrite_op(call.target) == "block_mask":
        return "block mask"
    if call.target.rpartition(".")[0] not in _NAMESPACES:
        return None
    name = plain_name(call)
    return _FAMILIES.get(name) or next((to for to, names in _PATTERNS.items() if names.match(name)), None)
