"""Where fake cuda is allowed to differ from the null driver, and why.

`detail` is looked for in "aspect: CUDA ...; we ... in label".
"""

import torch

from tests.conformance.known import Known

FEW_BLOCKS = r"^peak: .*off by \d{1,4} in"

KNOWN = [
    Known(
        ".*",
        "deterministic",
        "^refusal: CUDA IndexError .*too many indices for tensor of dimension 0",
        "PyTorch's deterministic scatters go through index_put, which takes no zero-dim tensor.",
    ),
    Known(
        r"_segment_reduce.*|index_fill|isin|(linalg.)?eig(vals)?|mode|(linalg_)?matrix_exp"
        r"|masked_scatter|repeat_interleave|bincount|_?grouped_mm|index_put|assign|unique.*",
        ".*",
        r"^(peak|waits|results.*\[0\]|refusal: .*(we accepts|UnknownValueError|Index put))",
        "The host code acts on values from the GPU, for which the null driver gives zeros.",
    ),
    Known(
        r"nn\.LinearCrossEntropyLoss|nn\.functional\.linear_cross_entropy\.chunked",
        ".*",
        "^(peak|refusal: CUDA RuntimeError)",
        "It is a custom operator, whose fake kernel tells nothing of what happens inside.",
    ),
    Known(
        r"nn\.(RNN|GRU|LSTM)|lstm",
        ".*",
        "^(peak|reserved|refusal: CUDA RuntimeError: view size)",
        "cuDNN keeps an RNN's weights in one block, and their gradients in another. Each has its "
        "own here.",
    ),
    Known(
        r"nn\.BatchNorm\dd",
        "dtypes",
        "Expected running_mean to have type",
        "In evaluation, CUDA's backward refuses running statistics of another dtype.",
    ),
    Known(
        r"kthvalue|_batch_norm_with_update|nn\.(Embedding|functional\.(conv_transpose3d|multilabel.*))",
        "integers|layouts|degenerate",
        r"bool\[\]|channels-last|gaps|others permuted|empty",
        "Corners of zero-dim, empty and oddly strided inputs.",
    ),
    Known(
        r"nn\.functional\.conv.*",
        "dtypes",
        "^refusal: CUDA accepts.*(int32|uint8)",
        "It is cuDNN that refuses integers, and the null driver's takes anything.",
    ),
    Known(
        r"nn\.functional\.(conv_transpose\dd|channel_shuffle)|(linalg\.)?svd|mode"
        r"|scatter_reduce\.mean",
        "dtypes|layouts",
        r"complex64|view size is not compatible",
        "Corners of complex inputs, and of a batch of one with odd strides.",
    ),
    Known(
        r"nn\.functional\.(embedding|embedding_bag|nll_loss)",
        "degenerate",
        "^refusal: CUDA accepts; we IndexError",
        "CUDA checks the indices later, on the device.",
    ),
    Known(".*", "recurrent", "^waits.*dropout", "cuDNN's first dropout reads a seed from the GPU."),
    Known(
        "_foreach_add",
        "examples",
        "^(waits|peak)",
        "In looking for the overload, torch.ops prints the tensors.",
    ),
    Known("addbmm", "in_place", "^refusal: CUDA accepts", "The real addbmm_ grows `self`."),
    Known("mean", "out", r"^refusal.*float32\[\].*int32", "CUDA copies a single element."),
    Known(
        ".*",
        "out",
        "^peak",
        "Some kernels compute into a new tensor, and copy that to an `out=` of another size, "
        "layout or dtype.",
    ),
    Known(
        r"_foreach_norm|gradient|linalg[._]lstsq.*|mvlgamma.*|cumsum"
        r"|nn\.(GroupNorm|BatchNorm3d|functional\.conv.*)|_masked_softmax"
        r"|_padded_dense_to_jagged_forward",
        ".*",
        FEW_BLOCKS,
        "A small temporary is not stated.",
    ),
    Known(
        ".*",
        "layouts|integers|dtypes|degenerate",
        FEW_BLOCKS,
        "A small temporary for an odd input is not stated.",
    ),
    Known(
        ".*",
        "integers|dtypes|degenerate",
        r"^refusal: CUDA (accepts|.*invalid configuration).* in .*\[(\d+,)*0[],]",
        "With no elements, some kernels skip their checks and some fail to launch.",
    ),
    Known(
        r".*(pool|margin|nll_loss|_aa|attention).*|nn\..*(Pool|Margin).*",
        "limits",
        r"^refusal.* alone: ",
        "One dimension is past 2^31. The host code accepts some that we refuse, and attention "
        "finds no kernel for such a head.",
    ),
    Known(
        ".*max_split_size.*",
        "allocator",
        r"^(max_split_size|oversize_segments\.)",
        "PyTorch's own counters miss a setting that is changed while the process runs.",
    ),
]

# What only older releases do, by the first release that does not.
_OLDER = {
    "2.12": Known(
        "topk|multinomial", ".*", r"^peak: .*off by \d{1,5} in", "topk had smaller buffers."
    ),
    "2.14": Known(
        ".*attention.*", ".*", FEW_BLOCKS, "The efficient kernel's seeds were on the CPU."
    ),
    "2.15": Known(
        ".*",
        ".*",
        r"^peak: .*off by (8519680|33554432) in",
        "The questions run backward on the caller's thread, so it keeps no second workspace.",
    ),
    "2.16": Known("large", "edges", "^refusal", "Its kernels had other limits near 2^31."),
}
KNOWN += [known for release, known in _OLDER.items() if torch.__version__ < release]
