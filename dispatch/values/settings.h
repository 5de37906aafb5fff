// The global settings that the CPU's kernels consult. A value is computed under those of its call,
// whatever the program has set since.
#pragma once

#include <c10/core/ScalarType.h>

#include <cfenv>

#include "dispatch/compat/precision.h"

namespace fake_tensor::dispatch {

struct Settings {
  // Those that libtorch keeps for the whole process.
  struct Global {
    bool operator==(const Global&) const = default;

    c10::ScalarType default_dtype;
    bool uses_mkldnn;
    bool is_deterministic;
    compat::Precisions float32_precisions;
  };

  // As they are now. The precisions are slow to look up, and matter only to a call that multiplies.
  static Settings now(bool multiplies);

  Global global;
  bool has_precisions;
  int threads;              // they decide the order of a large sum
  femode_t floating_point;  // whether denormals are flushed
};

// While one lives, the kernels that this thread runs see these settings. Other threads do not.
class UsingSettings {
 public:
  explicit UsingSettings(const Settings& settings);
  ~UsingSettings();
  UsingSettings(const UsingSettings&) = delete;
  UsingSettings& operator=(const UsingSettings&) = delete;

 private:
  Settings before_;
  const Settings* outer_;
};

}  // namespace fake_tensor::dispatch
