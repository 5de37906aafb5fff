# Installs the library, its public headers and the files that find_package(FakeTensor) reads.
# In a wheel, the prefix is the folder of the Python package.
include(CMakePackageConfigHelpers)

file(GLOB public_headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/fake_tensor/*.h")
install(FILES ${public_headers} DESTINATION include/fake_tensor)
install(TARGETS fake_tensor EXPORT FakeTensorTargets RUNTIME_DEPENDENCY_SET fake_tensor_runtime
        LIBRARY DESTINATION lib INCLUDES DESTINATION include)

if(SKBUILD)
  # A wheel brings Abseil along, as shared libraries: Debian's static ones are not position
  # independent. They find each other through our RPATH, which unlike a RUNPATH is inherited.
  install(RUNTIME_DEPENDENCY_SET fake_tensor_runtime DESTINATION lib
          PRE_INCLUDE_REGEXES "^libabsl_" PRE_EXCLUDE_REGEXES ".")
  target_link_options(fake_tensor PRIVATE LINKER:--disable-new-dtags)
  set_target_properties(fake_tensor PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../../torch/lib")
else()
  set_target_properties(fake_tensor PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

configure_file(cmake/FakeTensorConfig.cmake.in FakeTensorConfig.cmake @ONLY)
write_basic_package_version_file(FakeTensorConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT FakeTensorTargets NAMESPACE FakeTensor:: DESTINATION lib/cmake/FakeTensor)
install(FILES "${PROJECT_BINARY_DIR}/FakeTensorConfig.cmake"
              "${PROJECT_BINARY_DIR}/FakeTensorConfigVersion.cmake"
              cmake/FakeTensorLibtorch.cmake cmake/FakeTensorTesting.cmake cmake/gtest_main.cpp
        DESTINATION lib/cmake/FakeTensor)
