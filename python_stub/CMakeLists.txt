find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)

Python_add_library(_C MODULE WITH_SOABI)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
link_libraries(Python::Module)
fake_tensor_sources(_C -O1 python_stub python_stub/compat)
set_target_properties(_C_python_stub PROPERTIES UNITY_BUILD_BATCH_SIZE 5)
target_link_libraries(_C PRIVATE fake_tensor fake_tensor_dependencies
                      "${FAKE_TENSOR_TORCH_DIR}/lib/libtorch_python.so")

# With `python/` of the build tree on PYTHONPATH, the package runs from its sources.
set(staged "${PROJECT_BINARY_DIR}/python/fake_tensor")
set_target_properties(_C PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${staged}")
file(WRITE "${staged}/version.txt" "${PROJECT_VERSION}\n")
file(WRITE "${staged}/torch_version.txt" "${FAKE_TENSOR_TORCH_VERSION}\n")
file(GLOB package_files CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/fake_tensor"
     fake_tensor/*)
list(REMOVE_ITEM package_files __pycache__)
foreach(name IN LISTS package_files)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/fake_tensor/${name}" "${staged}/${name}" SYMBOLIC)
endforeach()
file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/pytest_fake_tensor" "${staged}/../pytest_fake_tensor"
     SYMBOLIC)

if(SKBUILD)
  set_target_properties(_C PROPERTIES INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../torch/lib")
  target_link_options(_C PRIVATE LINKER:--disable-new-dtags)
  install(TARGETS _C DESTINATION .)
  install(FILES "${staged}/version.txt" "${staged}/torch_version.txt" DESTINATION .)
  install(FILES fake_tensor.pth DESTINATION "${SKBUILD_PLATLIB_DIR}")
endif()
