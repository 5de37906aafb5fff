cmake_minimum_required(VERSION 3.22)
project(FakeTensor VERSION 0.1.0 LANGUAGES CXX)

option(FAKE_TENSOR_PYTHON "Build the Python extension" ${PROJECT_IS_TOP_LEVEL})
option(FAKE_TENSOR_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
include(cmake/FakeTensorLibtorch.cmake)
find_package(absl REQUIRED)

# Compiles the sources in `folder` as one target, with the given heavy headers precompiled.
function(fake_tensor_objects target folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${folder}/*.cpp")
  add_library(${target} OBJECT ${sources})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_link_libraries(${target} PRIVATE FakeTensor::libtorch)
  target_compile_options(${target} PRIVATE -Wall -Wextra -fno-semantic-interposition)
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
target_link_libraries(fake_tensor PUBLIC FakeTensor::libtorch
                      PRIVATE absl::flat_hash_map absl::node_hash_map absl::hash absl::strings)
target_link_options(fake_tensor PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic-functions)

if(FAKE_TENSOR_PYTHON)
  add_subdirectory(python_stub)
endif()
