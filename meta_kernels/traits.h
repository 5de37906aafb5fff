// What is known of an operator beyond its schema, its tags and the shapes of its results.
// Traits stand in the operator's row, beside its rule (rule.h).
#pragma once

#include <cstdint>
#include <string_view>

namespace fake_tensor::meta {

// How the values of the results come from those of the arguments.
enum class Values : uint8_t {
  kComputed,   // followed up to known_value_limit
  kCopied,     // only rearranged: followed at any size
  kGathered,   // picked from the first argument by the others
  kScattered,  // some elements of the first argument are replaced by `value(s)`, `src` or `source`
  kConstant,   // the same number in each element: likewise
  kSameBytes,  // copied, and no byte changes unless the dtype or the layout does
  kUninitialized,  // as from `empty`
  kNotRun,         // by a compiled kernel, which the mode does not run
  kReceived,       // another rank sends them
  kAnd,            // an operand that is all false decides them alone
  kOr,             // an operand that is all true decides them alone
  kValidityCheck,  // whether one of PyTorch's own checks passed, which is best assumed true
  kClamped,        // they may not be zero where the input is
  kAllOrAny,       // equal elements give what one of them would
  kPositions,      // the last result has positions along a dimension of the first argument
  kIntegerDraws,   // they lie from `low` to `high`, or below `n`
};

// The family of its CUDA kernel, which decides how its cost is counted (cost.h).
enum class Work : uint8_t {
  kElementwise,
  kReduction,
  kMatmul,
  kConvolution,
  kAttention,
  kRowNorm,
  kSoftmax,
  kPooling,
  kRecurrent,
  kBatchNorm,
};

// What each rank sends in a collective, as a share of the whole buffer, with n ranks.
enum class Traffic : uint8_t {
  kNone,
  kWhole,        // as in send and broadcast
  kOthersParts,  // (n - 1) / n, as in all_gather
  kAllReduce,    // twice that
};

// An argument that holds indices into the first one.
struct Indices {
  enum class Into : uint8_t { kRows, kDim, kElements, kClasses, kEachDim };

  std::string_view argument{};
  Into into = Into::kDim;
  bool may_be_negative = false;
  bool index_error = true;  // or else the CPU raises a RuntimeError for a bad one
};

// Which inputs may share memory with a tensor that is written.
enum class Aliasing : uint8_t { kAny, kNone, kOnlySelf };

// Operators that concern how a tensor is represented, and so are more than a shape.
enum class Special : uint8_t { kNone, kEmpty, kMove, kLift, kSet, kPin, kIsPinned };

struct Traits {
  Values values = Values::kComputed;
  bool ignores_self = false;       // the first argument is not read, as with zeros_like and fill_
  std::string_view only_writes{};  // another argument that it does not read, and fills in training
  // The operator is found in networks, and not in work on weights. Past the bounds on values, a
  // result that went through one is unknown, where any other can still be saved.
  bool is_layer = false;
  // How many random numbers the CPU's kernel uses depends on the number of elements alone.
  bool draws_evenly = false;
  Work work = Work::kElementwise;
  Traffic traffic = Traffic::kNone;
  // How many other ranks it connects to directly, at most, besides those of NCCL's ring.
  int peers = 0;

  // All tensors must be on one device, except that the inputs of an operator tagged as pointwise
  // may be zero-dim CPU tensors. These name the arguments that differ, or have "*" for all inputs.
  // A later one overrides an earlier one.
  std::string_view same_device{};
  std::string_view cpu_scalar{};
  std::string_view any_scalar{};  // zero-dim, on the CPU or on another GPU
  std::string_view on_cpu{};
  std::string_view anywhere{};

  bool transfers = false;  // copies from its source, which may be on another device
  Indices indices{};

  Aliasing aliasing = Aliasing::kAny;
  bool writes_expanded = false;     // accepts a tensor whose elements share memory
  bool updates_statistics = false;  // writes running_*, although the schema does not say so
  bool writes_nothing = false;      // although the schema says that it does
  bool changes_metadata = false;    // in place, leaving the data alone

  bool takes_real_source = false;  // even under allow_non_fake_inputs = false
  bool stores_gradients = false;   // AccumulateGrad calls it
  // PyTorch's own formulas call it in place on a temporary, unless they see a subclass or a mode.
  bool spares_temporary = false;
  bool sparse_on_request = false;  // its argument `sparse` makes the result so
  bool uncacheable = false;        // its answer depends on global flags, or on identity
  bool runs_on_meta = false;       // its composite kernel cannot take a fake tensor
  Special special = Special::kNone;
};

inline constexpr Traits kCopies{.values = Values::kCopied};
inline constexpr Traits kFills{.values = Values::kConstant, .ignores_self = true};
inline constexpr Traits kLayer{.is_layer = true};
inline constexpr Traits kIgnoresSelf{.ignores_self = true};
inline constexpr Traits kEvenDraws{.ignores_self = true, .draws_evenly = true};
inline constexpr Traits kGivesPositions{.values = Values::kPositions};
inline constexpr Traits kNoCpuScalars{.same_device = "*"};
inline constexpr Traits kTakesCpuScalars{.cpu_scalar = "*"};
inline constexpr Traits kNoAliasing{.aliasing = Aliasing::kNone};

}  // namespace fake_tensor::meta
