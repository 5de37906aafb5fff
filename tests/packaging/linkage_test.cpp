#include <fake_tensor/fake_tensor.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <link.h>

#include <string>
#include <vector>

namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::Not;

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  const auto append = [](dl_phdr_info* library, size_t /*size*/, void* paths) {
    static_cast<std::vector<std::string>*>(paths)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(append, &paths);
  return paths;
}

TEST(Linkage, ModeLoadsNeitherPythonNorCudaKernels) {
  const fake_tensor::FakeTensorMode mode;
  const auto libraries = loaded_libraries();
  EXPECT_THAT(libraries, Contains(HasSubstr("/libfake_tensor.so")));
  for (const char* name : {"/libpython", "/libtorch_python.so", "/libtorch_cuda.so"}) {
    EXPECT_THAT(libraries, Not(Contains(HasSubstr(name))));
  }
}

}  // namespace
