add_executable(conformance_replay replay.cpp)
target_link_libraries(conformance_replay PRIVATE FakeTensor::fake_tensor
                      nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
target_compile_options(conformance_replay PRIVATE -Wall -Wextra -O0)
