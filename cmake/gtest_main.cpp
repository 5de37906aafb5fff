// The main function of FakeTensor::gtest_main. It is compiled in the user's project, against the
// GoogleTest that is used there.
#include <dlfcn.h>
#include <fake_tensor/mode.h>
#include <gmock/gmock.h>
#include <pthread.h>

#include <atomic>
#include <charconv>
#include <iostream>
#include <optional>

namespace {

// Never destroyed, since threads may outlast the tests.
std::atomic<const fake_tensor::FakeTensorMode*> machine = nullptr;

struct Work {
  void* (*function)(void*);
  void* argument;
};

void* run_on_machine(void* given) {
  const Work work = *std::unique_ptr<Work>(static_cast<Work*>(given));
  std::optional<fake_tensor::Join> joined;
  if (const auto* mode = machine.load()) joined.emplace(*mode);
  return work.function(work.argument);
}

fake_tensor::Options options_in(int count, char** words) {
  fake_tensor::Options options{.devices = 2, .compute_values = true};
  for (int index = 1; index < count; ++index) {
    const std::string word = words[index];
    const std::string value = word.substr(word.find('=') + 1);
    if (word.starts_with("--fake_gpu=")) options.gpu = fake_tensor::Gpu(value);
    if (!word.starts_with("--fake_devices=")) continue;
    const char* end = value.data() + value.size();
    const auto [stop, error] = std::from_chars(value.data(), end, options.devices);
    TORCH_CHECK(stop == end && error == std::errc(), "expected a whole number in ", word);
  }
  return options;
}

}  // namespace

// Every thread of the program starts here, and so sees the GPUs as it would on a real machine.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*function)(void*), void* argument) noexcept {
  static const auto create =
      reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  auto work = std::make_unique<Work>(Work{function, argument});
  const int error = create(thread, attributes, &run_on_machine, work.get());
  if (error == 0) std::ignore = work.release();
  return error;
}

int main(int count, char** words) {
  testing::InitGoogleMock(&count, words);
  try {
    machine = new fake_tensor::FakeTensorMode(options_in(count, words));
  } catch (const c10::Error& error) {
    std::cerr << error.what_without_backtrace() << '\n';
    return 2;
  }
  return RUN_ALL_TESTS();
}
