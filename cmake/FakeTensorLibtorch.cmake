# Defines FakeTensor::libtorch from the torch that FAKE_TENSOR_TORCH_DIR, or else Python, names.
# find_package(Torch) is no use here: on a CUDA build it stops when there is no CUDA toolkit.
#
# Sets FAKE_TENSOR_TORCH_PREFIX, which holds libtorch's include/ and lib/, and
# FAKE_TENSOR_TORCH_VERSION.
if(NOT FAKE_TENSOR_TORCH_DIR)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE FAKE_TENSOR_TORCH_DIR OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()
if(NOT EXISTS "${FAKE_TENSOR_TORCH_DIR}/lib/libtorch_cpu.so")
  message(FATAL_ERROR "Found no libtorch in \"${FAKE_TENSOR_TORCH_DIR}\". Set Python_EXECUTABLE to "
          "a Python that has torch, or FAKE_TENSOR_TORCH_DIR to the folder that holds "
          "lib/libtorch_cpu.so.")
endif()

# conda keeps libtorch at the root of the environment, and only links in the Python package.
set(FAKE_TENSOR_TORCH_PREFIX "${FAKE_TENSOR_TORCH_DIR}")
if(NOT EXISTS "${FAKE_TENSOR_TORCH_DIR}/include/ATen")
  file(REAL_PATH "${FAKE_TENSOR_TORCH_DIR}/lib/libtorch_cpu.so" FAKE_TENSOR_TORCH_PREFIX)
  get_filename_component(FAKE_TENSOR_TORCH_PREFIX "${FAKE_TENSOR_TORCH_PREFIX}/../.." ABSOLUTE)
endif()

# The numbers moved to the first of these in torch 2.10.
find_file(fake_tensor_version_header NAMES headeronly/version.h csrc/api/include/torch/version.h
          PATHS "${FAKE_TENSOR_TORCH_PREFIX}/include/torch" REQUIRED NO_CACHE NO_DEFAULT_PATH
          NO_CMAKE_FIND_ROOT_PATH)
file(STRINGS "${fake_tensor_version_header}"
     FAKE_TENSOR_TORCH_VERSION REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
list(TRANSFORM FAKE_TENSOR_TORCH_VERSION REPLACE "^.* " "")
list(JOIN FAKE_TENSOR_TORCH_VERSION "." FAKE_TENSOR_TORCH_VERSION)

if(NOT TARGET FakeTensor::libtorch)
  add_library(FakeTensor::libtorch INTERFACE IMPORTED GLOBAL)
  target_include_directories(FakeTensor::libtorch INTERFACE "${FAKE_TENSOR_TORCH_PREFIX}/include"
                             "${FAKE_TENSOR_TORCH_PREFIX}/include/torch/csrc/api/include")
  target_link_libraries(FakeTensor::libtorch INTERFACE
    "${FAKE_TENSOR_TORCH_PREFIX}/lib/libtorch_cpu.so" "${FAKE_TENSOR_TORCH_PREFIX}/lib/libc10.so")
  # conda's libtorch needs the libstdc++ beside it, which is newer than most systems'.
  target_link_directories(FakeTensor::libtorch INTERFACE "${FAKE_TENSOR_TORCH_PREFIX}/lib")
  target_compile_features(FakeTensor::libtorch INTERFACE cxx_std_20)
endif()
