cmake_minimum_required(VERSION 3.22)
project(FakeTensor VERSION 0.1.0 LANGUAGES CXX)

option(FAKE_TENSOR_PYTHON "Build the Python extension" ${PROJECT_IS_TOP_LEVEL})
option(FAKE_TENSOR_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(FAKE_TENSOR_BENCHMARKS "Build the benchmarks" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

include(cmake/FakeTensorLibtorch.cmake)
# conda puts an Abseil among libtorch's headers, where it hides the system's, so that one is linked.
find_package(absl REQUIRED HINTS "${FAKE_TENSOR_TORCH_PREFIX}")
find_package(nlohmann_json REQUIRED)

add_library(fake_tensor_dependencies INTERFACE)
target_link_libraries(fake_tensor_dependencies INTERFACE
  absl::btree absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::hash absl::inlined_vector
  absl::node_hash_map absl::str_format absl::strings absl::synchronization
  nlohmann_json::nlohmann_json)

# Compiles the sources in `folder` as one target, with the given heavy headers precompiled.
function(fake_tensor_objects target folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${folder}/*.cpp")
  add_library(${target} OBJECT ${sources})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${target} PRIVATE FakeTensor::libtorch fake_tensor_dependencies)
  # Most loops run over a few dimensions, where vector code costs more to set up than it saves.
  target_compile_options(${target} PRIVATE -Wall -Wextra -fno-semantic-interposition -fno-plt
                         -fno-tree-vectorize)
  target_precompile_headers(${target} PRIVATE ${ARGN})
endfunction()

fake_tensor_objects(fake_tensor_rules meta_kernels <ATen/core/TensorBase.h> <c10/core/Scalar.h>)
fake_tensor_objects(fake_tensor_dispatch dispatch <ATen/core/dispatch/Dispatcher.h>
                    <ATen/core/Tensor.h>)
fake_tensor_objects(fake_tensor_api fake_tensor <ATen/core/Tensor.h>)

add_library(fake_tensor SHARED $<TARGET_OBJECTS:fake_tensor_rules>
            $<TARGET_OBJECTS:fake_tensor_dispatch> $<TARGET_OBJECTS:fake_tensor_api>)
add_library(FakeTensor::fake_tensor ALIAS fake_tensor)
target_include_directories(fake_tensor PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>")
target_link_libraries(fake_tensor PUBLIC FakeTensor::libtorch PRIVATE fake_tensor_dependencies)
target_link_options(fake_tensor PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic-functions)

include(cmake/FakeTensorTesting.cmake)
include(cmake/Install.cmake)

if(FAKE_TENSOR_PYTHON)
  add_subdirectory(python_stub)
endif()
if(FAKE_TENSOR_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
endif()
if(FAKE_TENSOR_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
