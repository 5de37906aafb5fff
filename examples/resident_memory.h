#pragma once

#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <string>

namespace examples {

// How far this process's resident memory has been, at its peak, above where it stood at first.
class ResidentGrowth {
 public:
  int64_t bytes() const { return status_bytes("VmHWM:") - start_; }

 private:
  static int64_t status_bytes(const std::string& field) {
    std::ifstream status("/proc/self/status");
    for (std::string line; std::getline(status, line);) {
      if (line.starts_with(field)) return std::stoll(line.substr(field.size())) * 1024;
    }
    throw std::runtime_error("/proc/self/status has no " + field);
  }

  int64_t start_ = status_bytes("VmRSS:");
};

}  // namespace examples
