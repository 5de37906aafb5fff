#include "dispatch/compat/precision.h"

#include <ATen/Context.h>

#include "dispatch/compat/redirect.h"

namespace fake_tensor::compat {
namespace {

// Torch 2.9 has texts where later releases have enumerators.
#if TORCH_VERSION_MINOR >= 10
using Backend = at::Float32Backend;
using Operation = at::Float32Op;
using Precision = at::Float32Precision;
constexpr const char* kGetPrecision =
    "_ZNK2at7Context16float32PrecisionENS_14Float32BackendENS_9Float32OpE";
constexpr Backend kCuda = Backend::CUDA;
constexpr Backend kOnednn = Backend::MKLDNN;
constexpr std::array kOperations{Operation::MATMUL, Operation::CONV, Operation::RNN};
constexpr std::array kPrecisions{Precision::TF32, Precision::NONE, Precision::IEEE,
                                 Precision::BF16};
#else
using Backend = const std::string&;
using Operation = const std::string&;
using Precision = std::string;
constexpr const char* kGetPrecision =
    "_ZNK2at7Context16float32PrecisionERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEES8_";
constexpr const char* kCuda = "cuda";
constexpr const char* kOnednn = "mkldnn";
constexpr std::array kOperations{"matmul", "conv", "rnn"};
constexpr std::array kPrecisions{"tf32", "none", "ieee", "bf16"};
#endif

const Precisions* (*precisions_in_use)() = nullptr;

Precision precision(Precision (*original)(const at::Context*, Backend, Operation),
                    const at::Context* self, Backend backend, Operation operation) {
  const Precisions* own = backend == kOnednn ? precisions_in_use() : nullptr;
  for (size_t index = 0; own != nullptr && index < kOperations.size(); ++index) {
    if (operation == kOperations.at(index)) return kPrecisions.at(own->at(index));
  }
  return original(self, backend, operation);
}

}  // namespace

bool allows_tf32(bool in_convolution) {
  return at::globalContext().float32Precision(kCuda, kOperations.at(in_convolution ? 1 : 0)) ==
         kPrecisions[0];
}

Precisions onednn_precisions() {
  Precisions all{};
  std::ranges::transform(kOperations, all.begin(), [](auto operation) {
    const Precision now = at::globalContext().float32Precision(kOnednn, operation);
    return std::find(kPrecisions.begin(), kPrecisions.end(), now) - kPrecisions.begin();
  });
  return all;
}

void redirect_onednn_precisions(const Precisions* (*in_use)()) {
  precisions_in_use = in_use;
  redirect<&precision>(kGetPrecision);
}

}  // namespace fake_tensor::compat
