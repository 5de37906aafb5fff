# A suite that knows nothing of this library.
add_executable(gpu_suite suite.cpp)
target_link_libraries(gpu_suite PRIVATE FakeTensor::gtest_main)
target_compile_options(gpu_suite PRIVATE -Wall -Wextra -O0)
add_test(NAME GpuSuite COMMAND gpu_suite --fake_gpu=T4 --fake_devices=3)
add_test(NAME GpuSuite.RefusesAnUnknownGpu COMMAND gpu_suite --fake_gpu=Z9)
set_tests_properties(GpuSuite.RefusesAnUnknownGpu PROPERTIES
                     PASS_REGULAR_EXPRESSION "there is no GPU profile 'Z9'")
