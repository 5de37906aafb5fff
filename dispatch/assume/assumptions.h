// Gives code the values that it asks for: the known ones, else what the mode's policy assumes.
#pragma once

#include "dispatch/core/call.h"

namespace fake_tensor::dispatch {

// What a shape rule may read during one call.
class RuleData final : public meta::Data {
 public:
  explicit RuleData(const Call& call) : call_(call) {}

  std::optional<std::vector<int64_t>> integers_in(const meta::Tensor& tensor) override;
  std::optional<int64_t> count_nonzero(const meta::Tensor& tensor) override;
  std::optional<meta::Results> real_results() override;
  c10::SymInt assume_size(const c10::SymInt& upper_bound) override;
  c10::Scalar assume_scalar(const c10::Scalar& zero) override;
  c10::SymInt assume_count(const meta::Tensor& mask) override;
  std::optional<c10::SymInt> size_by_assumption(int64_t dim) override;
  c10::SymInt assume_unbounded_size(std::string_view way_out) override;

 private:
  at::Tensor values_of(const meta::Tensor& tensor);
  std::optional<meta::Results> run_on_cpu(bool on_guesses);
  Problem problem() const { return problem_.value_or(Problem{"it depends on data"}); }

  const Call& call_;
  std::optional<Problem> problem_;  // of the last read that failed
};

// How often this thread has read or assumed a value. A call that did is not cached.
uint64_t value_reads();

// A value, or a size that depends on values, which some code needs and nobody knows.
struct ValueRequest {
  std::string op;
  Problem problem;
  bool is_size = false;
  // What kAssume answers. With none, only the user's callback can answer.
  std::optional<c10::Scalar> assumed;
  bool is_upper_bound = false;
};

// Applies the policy of the mode that this thread has entered, and lists the assumption there.
c10::Scalar assume(const ValueRequest& request);

// The same for all the values of an unknown tensor. They must not be written to.
at::Tensor assume_values(const std::string& op, const at::Tensor& tensor);

// For a call that wrote unknown values to shared memory. Others are looking, so the policy must
// give values, or refuse the write.
void write_assumed_values(const Call& call);

// The size of a result that depends on unknown values.
c10::SymInt assume_size(const std::string& op, const Problem& problem,
                        const c10::SymInt& upper_bound,
                        std::optional<int64_t> guessed = std::nullopt);

// Asked before the policy, for callers to whom an unknown scalar makes no difference.
inline std::optional<c10::Scalar> (*harmless_answer)(const Call& call) = nullptr;

}  // namespace fake_tensor::dispatch
