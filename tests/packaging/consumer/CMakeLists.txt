# A user's project. It takes the library from FAKE_TENSOR_SOURCE_DIR, or else from an installation.
cmake_minimum_required(VERSION 3.22)
project(Consumer LANGUAGES CXX)

if(FAKE_TENSOR_SOURCE_DIR)
  add_subdirectory("${FAKE_TENSOR_SOURCE_DIR}" fake_tensor)
else()
  find_package(FakeTensor REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE FakeTensor::fake_tensor)

if(CONSUMER_TESTS)
  add_executable(consumer_tests main.cpp)
  target_link_libraries(consumer_tests PRIVATE FakeTensor::testing)
endif()
