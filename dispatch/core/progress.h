// Tells the user of long work, on standard error. Short work prints nothing.
#pragma once

#include <chrono>
#include <cstddef>

namespace fake_tensor::dispatch {

class Progress {
 public:
  Progress(const char* what, size_t total) : what_(what), total_(total) {}

  // After each part. Throws if the user has interrupted the program.
  void advance();

 private:
  const char* what_;
  size_t total_;
  size_t done_ = 0;
  std::chrono::steady_clock::time_point shown_ = std::chrono::steady_clock::now();
};

}  // namespace fake_tensor::dispatch
