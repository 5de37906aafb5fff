// The kind of GPU that a virtual machine has.
//
//   fake_tensor::FakeTensorMode hopper({.gpu = "H100"});
//   fake_tensor::FakeTensorMode custom({.gpu = {8, 6, int64_t{24} << 30}});
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace fake_tensor {

struct Gpu {
  // A profile such as "A100-80GB", in any letter case. The error for a wrong one lists them all.
  template <std::convertible_to<std::string_view> Text>
  Gpu(const Text& profile) : Gpu(named(profile)) {}  // NOLINT(google-explicit-constructor)

  // Any other, by its compute capability and its memory.
  Gpu(int major, int minor, int64_t bytes);

  std::string name;  // as the driver gives it
  int capability;    // 86 for 8.6
  int64_t memory;
  int multiprocessors;

 private:
  static Gpu named(std::string_view profile);
};

}  // namespace fake_tensor
