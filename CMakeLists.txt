cmake_minimum_required(VERSION 3.22)
project(FakeTensor VERSION 0.1.0 LANGUAGES CXX)

option(FAKE_TENSOR_PYTHON "Build the Python extension" ${PROJECT_IS_TOP_LEVEL})
option(FAKE_TENSOR_TESTS "Build the tests and examples" ${PROJECT_IS_TOP_LEVEL})
option(FAKE_TENSOR_BENCHMARKS "Build the benchmarks" OFF)
option(FAKE_TENSOR_UNITY_BUILD "Compile the files of a folder together" ON)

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

# Adds the sources in `folders` to `target`. Most of a file's time goes into libtorch's headers, so
# the files of a folder compile in groups, and their private names must differ. A group is small
# enough to rebuild in under a minute. In a release build, `level` is the optimisation: code that is
# not on an operator's path gains little from more.
function(fake_tensor_sources target level)
  foreach(folder IN LISTS ARGN)
    string(MAKE_C_IDENTIFIER "${target}_${folder}" objects)
    file(GLOB sources CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${folder}/*.cpp")
    add_library(${objects} OBJECT ${sources})
    set_target_properties(${objects} PROPERTIES UNITY_BUILD ${FAKE_TENSOR_UNITY_BUILD}
                          UNITY_BUILD_BATCH_SIZE 11 VISIBILITY_INLINES_HIDDEN ON)
    target_include_directories(${objects} PRIVATE "${PROJECT_SOURCE_DIR}")
    target_link_libraries(${objects} PRIVATE FakeTensor::libtorch fake_tensor_dependencies)
    # Most loops run over a few dimensions, where vector code costs more to set up than it saves.
    target_compile_options(${objects} PRIVATE -Wall -Wextra -fno-semantic-interposition -fno-plt
                           -fno-tree-vectorize $<$<CONFIG:Release>:${level}>)
    target_sources(${target} PRIVATE $<TARGET_OBJECTS:${objects}>)
  endforeach()
endfunction()

add_library(fake_tensor SHARED)
fake_tensor_sources(fake_tensor -O3 dispatch/core dispatch/device dispatch/report dispatch/engine)
fake_tensor_sources(fake_tensor -O2 meta_kernels meta_kernels/cuda dispatch/compat dispatch/values
                    dispatch/assume dispatch/sparse)
fake_tensor_sources(fake_tensor -O1 dispatch/distributed dispatch/trace dispatch/trace/capture
                    dispatch/trace/symbolic fake_tensor fake_tensor/export fake_tensor/report)
set_target_properties(fake_tensor_meta_kernels_cuda fake_tensor_dispatch_trace
                      fake_tensor_dispatch_trace_capture PROPERTIES CXX_VISIBILITY_PRESET hidden)
# These have heavy headers and many templates.
set_target_properties(fake_tensor_dispatch_engine PROPERTIES UNITY_BUILD_BATCH_SIZE 5)
set_target_properties(fake_tensor_fake_tensor_export PROPERTIES UNITY_BUILD_BATCH_SIZE 3)
# This file specializes libtorch's templates, which must come before any use of them.
set_source_files_properties(dispatch/compat/symbols.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(FakeTensor::fake_tensor ALIAS fake_tensor)
target_include_directories(fake_tensor PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>")
target_link_libraries(fake_tensor PUBLIC FakeTensor::libtorch PRIVATE fake_tensor_dependencies)
target_link_options(fake_tensor PRIVATE LINKER:--no-undefined LINKER:-Bsymbolic-functions
                    "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map")
set_target_properties(fake_tensor PROPERTIES LINK_DEPENDS "${PROJECT_SOURCE_DIR}/cmake/exports.map")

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
