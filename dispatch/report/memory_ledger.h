// Enters each call's new or resized storages, and its kernel's temporaries, in the allocators.
#pragma once

#include "dispatch/core/observer.h"

namespace fake_tensor::dispatch {

struct MemoryLedger final : Observer {
  void on_call(const Event& event) override;

  // Throws c10::OutOfMemoryError past the limit.
  static void follow_size(FakeStorage& storage);
};

}  // namespace fake_tensor::dispatch
