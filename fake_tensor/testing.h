// GoogleTest matchers for where tensors are, and for what moves between devices.
// Link the CMake target FakeTensor::testing.
//
//   fake_tensor::FakeTensorMode mode;
//   model->to(torch::Device("cuda:1"));
//   EXPECT_THAT(model, IsOnDevice("cuda:1"));
//   EXPECT_THAT([&] { model->forward(batch); }, MakesNoTransfers());
//
// IsOnDevice and IsFake take a tensor, a container of tensors, or a module as device_of does. They
// do not match one that has no tensors.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <ostream>
#include <ranges>
#include <string>

#include "fake_tensor/fake_tensor.h"

namespace fake_tensor {
namespace internal {

template <typename Subject>
NamedTensors tensors_in(const Subject& subject) {
  if constexpr (std::is_convertible_v<Subject, at::Tensor>) {
    return {{"the tensor", subject}};
  } else if constexpr (Module<Subject>) {
    return tensors_of(subject);
  } else {
    static_assert(std::ranges::range<Subject>,
                  "this matcher takes a tensor, a container of tensors or a module");
    NamedTensors tensors;
    for (const at::Tensor& tensor : subject) {
      tensors.push_back({"tensor " + std::to_string(tensors.size()), tensor});
    }
    return tensors;
  }
}

class EveryTensor {
 public:
  using is_gtest_matcher = void;
  // What is wrong with a tensor, or nothing.
  using Fault = std::function<std::string(const at::Tensor&)>;

  EveryTensor(std::string quality, Fault fault)
      : quality_(std::move(quality)), fault_(std::move(fault)) {}

  template <typename Subject>
  bool MatchAndExplain(const Subject& subject, ::testing::MatchResultListener* listener) const {
    constexpr int kMaxShown = 10;
    const NamedTensors tensors = tensors_in(subject);
    if (tensors.empty()) *listener << "which has no tensors";
    int faults = 0;
    for (const auto& [name, tensor] : tensors) {
      const std::string fault = tensor.defined() ? fault_(tensor) : "undefined";
      if (fault.empty() || ++faults > kMaxShown) continue;
      *listener << (faults == 1 ? "where " : ", ") << name << " is " << fault;
    }
    if (faults > kMaxShown) *listener << ", and " << faults - kMaxShown << " more";
    return faults == 0 && !tensors.empty();
  }

  void DescribeTo(std::ostream* stream) const { *stream << "is " << quality_; }
  void DescribeNegationTo(std::ostream* stream) const { *stream << "is not wholly " << quality_; }

 private:
  std::string quality_;
  Fault fault_;
};

class NoTransfers {
 public:
  using is_gtest_matcher = void;

  template <std::invocable Code>
  bool MatchAndExplain(const Code& code, ::testing::MatchResultListener* listener) const {
    const std::vector<Transfer> made = transfers_made_by([&] { code(); });
    for (const Transfer& transfer : made) {
      *listener << (&transfer == made.data() ? "where " : ", ") << transfer;
    }
    return made.empty();
  }

  void DescribeTo(std::ostream* stream) const { *stream << "makes no transfers"; }
  void DescribeNegationTo(std::ostream* stream) const { *stream << "makes a transfer"; }
};

class PeakBelow {
 public:
  using is_gtest_matcher = void;

  explicit PeakBelow(int64_t bytes) : bytes_(bytes) {}

  template <std::invocable Code>
  bool MatchAndExplain(const Code& code, ::testing::MatchResultListener* listener) const {
    const PeakMemory peak = peak_memory_of([&] { code(); });
    *listener << "whose peak is " << peak;
    return peak.allocated < bytes_;
  }

  void DescribeTo(std::ostream* stream) const { *stream << "peaks below " << bytes_ << " bytes"; }
  void DescribeNegationTo(std::ostream* stream) const {
    *stream << "reaches " << bytes_ << " bytes";
  }

 private:
  int64_t bytes_;
};

}  // namespace internal

// With no index, any device of that type will do.
inline auto IsOnDevice(c10::Device device) {
  return internal::EveryTensor("on " + device.str(), [device](const at::Tensor& tensor) {
    const c10::Device found = tensor.device();
    const bool same = found.type() == device.type() && (!device.has_index() || found == device);
    return same ? std::string() : "on " + found.str();
  });
}

inline auto IsOnDevice(const std::string& device) { return IsOnDevice(c10::Device(device)); }

inline auto IsFake() {
  return internal::EveryTensor("fake", [](const at::Tensor& tensor) {
    return std::string(is_fake(tensor) ? "" : "not fake");
  });
}

// Matches a callable that, run inside a mode, neither copies between devices nor makes the host
// wait for one. GoogleTest runs it a second time to explain a failure.
inline auto MakesNoTransfers() { return internal::NoTransfers(); }

// Matches a callable during which each GPU has fewer bytes allocated, those from before included.
inline auto HasPeakMemoryBelow(int64_t bytes) { return internal::PeakBelow(bytes); }

}  // namespace fake_tensor
