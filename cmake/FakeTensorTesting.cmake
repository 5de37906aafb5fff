# Defines FakeTensor::testing, for <fake_tensor/testing.h>: the library and GoogleMock.
# FakeTensor::gtest_main adds a main function, which runs the tests on a machine that computes values.
if(TARGET FakeTensor::testing)
  return()
endif()

add_library(FakeTensor::testing INTERFACE IMPORTED GLOBAL)
target_link_libraries(FakeTensor::testing INTERFACE FakeTensor::fake_tensor)

add_library(FakeTensor::gtest_main INTERFACE IMPORTED GLOBAL)
target_sources(FakeTensor::gtest_main INTERFACE "${CMAKE_CURRENT_LIST_DIR}/gtest_main.cpp")
target_link_libraries(FakeTensor::gtest_main INTERFACE FakeTensor::testing ${CMAKE_DL_LIBS})

# A project may bring a GoogleTest of its own further down, which one found now would clash with.
# Without any, only a use of the target fails.
macro(fake_tensor_find_gmock)
  if(NOT TARGET GTest::gmock)
    find_package(GTest CONFIG QUIET)
  endif()
  # Linking from here makes CMake look the name up in the top directory, where it was found.
  target_link_libraries(FakeTensor::testing INTERFACE GTest::gmock)
endmacro()
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL fake_tensor_find_gmock)
