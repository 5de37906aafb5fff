add_executable(write_archives write_archives.cpp)
target_link_libraries(write_archives PRIVATE FakeTensor::fake_tensor)
target_compile_options(write_archives PRIVATE -Wall -Wextra -O0)
