# Defines FakeTensor::libtorch from the torch that FAKE_TENSOR_TORCH_DIR, or else Python, names.
# find_package(Torch) is no use here: on a CUDA build it stops when there is no CUDA toolkit.
if(NOT FAKE_TENSOR_TORCH_DIR)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0])"
    OUTPUT_VARIABLE torch_dir OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  set(FAKE_TENSOR_TORCH_DIR "${torch_dir}" CACHE PATH "The folder with libtorch's include/ and lib/")
endif()

add_library(FakeTensor::libtorch INTERFACE IMPORTED GLOBAL)
target_include_directories(FakeTensor::libtorch INTERFACE
  "${FAKE_TENSOR_TORCH_DIR}/include" "${FAKE_TENSOR_TORCH_DIR}/include/torch/csrc/api/include")
target_link_libraries(FakeTensor::libtorch INTERFACE
  "${FAKE_TENSOR_TORCH_DIR}/lib/libtorch_cpu.so" "${FAKE_TENSOR_TORCH_DIR}/lib/libc10.so")
target_compile_features(FakeTensor::libtorch INTERFACE cxx_std_20)
