# Each source file here is a program: demo.cpp gives the target example_demo, built as demo.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
foreach(source IN LISTS sources)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(example_${name} "${source}")
  set_target_properties(example_${name} PROPERTIES OUTPUT_NAME ${name})
  target_link_libraries(example_${name} PRIVATE FakeTensor::fake_tensor)
  target_compile_options(example_${name} PRIVATE -Wall -Wextra -O0)
endforeach()
