#include "dispatch/host.h"

#include "fake_tensor/errors.h"

namespace fake_tensor::dispatch {

Host& host() {
  static Host instance;
  return instance;
}

void raise(Failure failure, std::string message) {
  if (host().raise != nullptr) host().raise(failure, message);
  if (failure == Failure::kUnknownValue) throw UnknownValueError(std::move(message));
  if (failure == Failure::kRealTensor) throw RealTensorError(std::move(message));
  throw UnsupportedOperatorError(std::move(message));
}

}  // namespace fake_tensor::dispatch
