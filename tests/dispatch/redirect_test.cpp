#include "dispatch/compat/redirect.h"

#include <gtest/gtest.h>

#include "fake_tensor/mode.h"

extern "C" int symbolic_answer();
extern "C" int ask_for_symbolic_answer();

namespace fake_tensor {
namespace {

int other_answer(int (*original)()) { return original() + 1; }

[[noreturn]] void begin_mode_after_failed_redirect() {
  compat::redirect<&other_answer>(&symbolic_answer);
  compat::finish_redirects();
  try {
    const FakeTensorMode mode;
  } catch (const c10::Error& error) {
    std::cerr << error.msg();
  }
  std::_Exit(ask_for_symbolic_answer());
}

// In a process of its own, since the refusal lasts.
TEST(RedirectDeathTest, AModeRefusesWhenALibraryCallsPastTheLinkersTables) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(begin_mode_after_failed_redirect(), ::testing::ExitedWithCode(1),
              "calls its own symbolic_answer directly.*-Bsymbolic");
}

}  // namespace
}  // namespace fake_tensor
