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

struct GpuProfile;

struct Gpu {
  // A profile as people type it, such as "a100 80gb" or "RTX 4090". The error for a wrong one lists
  // them all. A size such as "24GB" gives an A100 with that much memory, and a path that ends in
  // ".json" the GPU that `fake-tensor --calibrate` measured.
  template <std::convertible_to<std::string_view> Text>
  Gpu(const Text& profile) : Gpu(named(profile)) {}  // NOLINT(google-explicit-constructor)

  // Any other, by its compute capability and its memory.
  Gpu(int major, int minor, int64_t bytes);

  std::string name;  // as the driver gives it
  int capability;    // 86 for 8.6
  int64_t memory;
  int multiprocessors;
  const GpuProfile* calibration = nullptr;

 private:
  static Gpu named(std::string_view profile);
};

}  // namespace fake_tensor
