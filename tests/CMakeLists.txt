find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

add_library(symbolic_library SHARED dispatch/symbolic_library/library.cpp)
target_link_options(symbolic_library PRIVATE LINKER:-Bsymbolic)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp ../examples/*_test.cpp)
add_executable(fake_tensor_tests ${sources})
target_link_libraries(fake_tensor_tests PRIVATE FakeTensor::testing GTest::gmock_main
                      fake_tensor_dependencies symbolic_library)
# Optimising the tests would take far longer than running them.
target_compile_options(fake_tensor_tests PRIVATE -Wall -Wextra -O0)
target_precompile_headers(fake_tensor_tests PRIVATE <gmock/gmock.h> <gtest/gtest.h> <torch/torch.h>)
gtest_discover_tests(fake_tensor_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 120)

add_subdirectory(conformance)
add_subdirectory(export)
add_subdirectory(gtest_main)
