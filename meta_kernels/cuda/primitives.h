// The scratch memory of the building blocks that many CUDA kernels share: reductions, and CUB's
// scans and sorts. Each function allocates it and frees it again.
#pragma once

#include "meta_kernels/rule.h"

namespace fake_tensor::meta::cuda {

// A reduction over `dims`, or over all if there are none, with partial results of this many bytes.
// Long ones are spread over thread blocks, which meet in a buffer. It can be larger than the input.
void reduce(const Call& call, Scratch& scratch, const Geometry& input, c10::IntArrayRef dims,
            int64_t accumulator_size);
// The same for `sum`, which accumulates halves in float.
void sum(const Call& call, Scratch& scratch, const Geometry& input, c10::IntArrayRef dims = {});
// `input.max()` or `input.min()`, with its result.
Temporary extremum(const Call& call, Scratch& scratch, const Geometry& input);
// `any` of a mask of these sizes, with its result.
Temporary any(const Call& call, Scratch& scratch, c10::IntArrayRef sizes);

void scan(Scratch& scratch, int64_t count, int64_t item_size);
// Of pairs, on the lowest `bits` of the keys, or on all.
void radix_sort(const Call& call, Scratch& scratch, int64_t count, int64_t key_size,
                int64_t value_size, std::optional<int> bits = std::nullopt);
// The last pass of a sort of several rows at once, which orders the elements by their row.
void sort_by_row(const Call& call, Scratch& scratch, int64_t count);
void unique_by_key(const Call& call, Scratch& scratch, int64_t count, int64_t key_size);
// What `select` and `run_length_encode` keep of their progress.
void select(const Call& call, Scratch& scratch, int64_t count);

// `nonzero`: it counts, waits, calls `allocate_result` and then writes the coordinates.
void nonzero(const Call& call, Scratch& scratch, const Geometry& input,
             c10::function_ref<void()> allocate_result);

// cuBLAS takes a matrix, or a batch of them, whose rows or columns are contiguous. It copies
// others.
Temporary for_blas(Scratch& scratch, const Geometry& matrix);

}  // namespace fake_tensor::meta::cuda
