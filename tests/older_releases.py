"""The tests that cannot pass on an older torch, which lacks a feature or has a fault of its own."""

import re

import torch

# The first release on which they were seen to pass, a regex for their names, and the reason.
_ROWS = [
    ("2.16", r"agrees_with_the_cpu\[clamp_max", "it wrapped a bound that the dtype cannot hold"),
    ("2.16", r"agrees_with_the_cpu\[logcumsumexp", "it rejected empty and zero-dim integers"),
    ("2.16", r"agrees_with_the_cpu\[elementwise_loss", "huber_loss's backward took one dtype"),
    ("2.16", "a_sobol_sequence_is_the_real_one", "its typed pointers have no hook"),
    ("2.16", "pointwise_operators_take_a_cpu_scalar_where", "silu_backward checked otherwise"),
    ("2.12", r"agrees_with_the_cpu\[mvlgamma", "its CPU kernel crashes"),
    ("2.14", "philox", "it has no CPU kernel to compare with"),
    ("2.12", "the_accelerators_graph_captures_too", "it has no torch.accelerator.Graph"),
    (
        "2.12",
        "load_on_cpu_names_an_operator_that_only_cuda_has|a_result_that_only_cuda_gives_is_refused"
        "|flash_attention_ends_its_causal_mask_at_the_last_key",
        "its archives cannot hold uint64",
    ),
    ("2.12", "each_attention_backend", "its own export of them fails"),
    ("2.16", r"cudnns_operators\[<lambda>-sizes[34]", "its own export of them fails"),
    ("2.10", r"expandable_segments_grow_in_place\[PYTORCH_ALLOC_CONF", "it ignores that variable"),
    ("2.11", "decomposing_after_the_mode_keeps", "its H100 does not prefer cuDNN"),
    ("2.10", "a_calibration_writes", "it does not tell the GPU's clock rate"),
    ("2.16", r"fake_cuda_gives.*every_operator", "it lacks options, and a few rules differ"),
    ("2.10", "a_fraction_in_the_environment", "it has no such option"),
    ("2.16", "each_function_has_its_shapes", "its FLOP counter refuses the shapes"),
    ("2.12", "the_third_release", "it cannot switch to FlashAttention 3"),
    ("2.14", "backward_after_the_mode_survives_pytorchs_own_patch", "it has no such patch"),
    ("2.12", "no_patch_shows_to_dynamo", "Dynamo cannot trace flatten_parameters"),
    ("2.12", r"traced_check.*-(strict_export|compile)\]", "Dynamo leaves the check to the run"),
    ("2.12", r".*\[.*prefix_sums", "its associative_scan has other arguments"),
    (
        "2.16",
        r"gives_what_the_real_call_gives\[prefix_sums",
        "its scan needs a GPU to compare with",
    ),
    (
        "2.12",
        "keys_in_pages|scaled_products_with_recipes|attention_in_float8|fused_optimizers"
        "|integer_products",
        "it lacks an operator or an argument",
    ),
    ("2.12", "tracers_keep_their_own_decompositions", "it decomposes other operators"),
    ("2.12", "as_strided_gives_and_refuses", "it checks less"),
    ("2.12", r"agrees_with_the_cpu\[lstm_layer\]", "its CPU kernel differs"),
    ("2.16", r"agrees_with_the_cpu\[(group_norm|attention)\]", "its CPU kernel differs"),
    (
        "2.12",
        r"each_kind_of_launch_computes\[compiled",
        "Inductor drops a kernel whose stores it cannot follow",
    ),
    (
        "2.16",
        r"packed_sequences_with_a_causal_window\[packed_efficient",
        "its backward formula forgets the window",
    ),
]


def reason_to_fail(test):
    for release, names, reason in _ROWS:
        if torch.__version__ < release and re.match(f"test_({names})", test):
            return reason
    return None
