"""Every exception that the conformance run allows, with its reason."""

import re
from dataclasses import dataclass

import torch

# Entries that read their inputs' values, to find a size, to give a Python number or to check them.
# They are counted apart, and a case of theirs that asks for values runs again with them known.
READS_DATA = re.compile(
    r"""item|equal|allclose|nonzero|argwhere|masked_select|unique|unique_consecutive|bincount
    |repeat_interleave|combinations|__getitem__|tensor_split|narrow|to_sparse
    |cov|corrcoef|istft|linalg\.lstsq.*|nn\.functional\.(one_hot|ctc_loss|gaussian_nll_loss)
    |nn\.(CTCLoss|GaussianNLLLoss)
    |index_put|index_fill          # in backward, for the gradient of the values written
    |_foreach_add                  # when a tensor is added to lists of integers
    |nn\.BatchNorm\dd              # with momentum=None, the count of batches
    |nn\.Transformer(Encoder)?     # to see whether a mask is causal""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Known:
    entries: str  # a regex for the whole name
    suites: str  # likewise
    detail: str  # a regex found in the difference
    reason: str


KNOWN = [
    Known(
        "native_batch_norm|_native_batch_norm_legit",
        "cuda",
        r"output 1 sizes: real \[0\]",
        "In evaluation, CUDA still returns statistics.",
    ),
    Known(".*flash_attention_for_cpu", "cuda", "not implemented", "It has only a CPU kernel."),
    Known(
        r"nn\.functional\.conv_transpose\dd",
        "dtypes",
        "real accepts.*bias type",
        "One of the CPU's backends converts a bias of another dtype; the mode refuses it.",
    ),
    Known(
        r"nn\.LinearCrossEntropyLoss",
        "dtypes",
        "real forward raises.*same dtype",
        "PyTorch's own fake kernel for this custom operator does not compare dtypes.",
    ),
    Known(
        r"nn\.LSTM",
        ".*",
        "output 3 sizes",
        "The size of oneDNN's private workspace is an estimate.",
    ),
    Known(
        r"linalg\.lstsq.*",
        "cuda",
        "other than `gels`",
        "The CPU's samples name drivers CUDA lacks.",
    ),
    Known("addbmm", "in_place", "broadcast shape", "The real addbmm_ grows `self`; we refuse."),
    Known("vdot", "dtypes", "conj: real True", "The real result is a lazily conjugated view."),
    Known(
        r"linalg\.(matrix_sqrth|lstsq)",
        "degenerate|out",
        r"strides: real \[(.*\b0\b|4, 1, 4)",
        "The strides of a result that has no elements.",
    ),
]

IS_NEWEST_TORCH = torch.__version__ >= "2.16"
if not IS_NEWEST_TORCH:
    KNOWN.append(
        Known(
            r"(max|min)\.reduction_no_dim|_foreach_max|(nan)?(median|quantile)|masked_fill"
            r"|(masked\.)?(cum)?prod|linalg\.vander",
            ".*",
            "raises UnknownValueError",
            "Before torch 2.16, libtorch's formula reads the values of a fake tensor.",
        )
    )
    KNOWN.append(
        Known(
            r"cholesky|nn\.functional\.group_norm",
            "degenerate|out|bfloat16|layouts",
            "strides: real",
            "In older releases, the strides of an empty result or of a dimension of size one.",
        )
    )


def explanation(entry, suite, detail):
    for row in KNOWN:
        named = re.fullmatch(row.entries, entry) and re.fullmatch(row.suites, suite)
        if named and re.search(row.detail, detail):
            return row
    return None
