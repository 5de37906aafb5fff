// The wording that the text and the page share.
#pragma once

#include "fake_tensor/report/report.h"

namespace fake_tensor::report {

using Lines = std::vector<std::string>;

inline std::string size_text(const Json& bytes) {
  return dispatch::format_bytes(bytes.get<int64_t>());
}
// With a slash at its end. Empty at the root, where paths stay whole.
std::string working_directory();
std::string duration(double seconds);
// Takes a line that starts with a path, and leaves out the working directory or site-packages.
std::string shortened(const std::string& line);
// The code at a "file:line", if the file can be read.
std::string source_at(const std::string& location);

// The modules of a repeated block count as one, such as "layers.*.mlp". The largest is first.
std::vector<std::pair<std::string, double>> by_layer(const Json& rows, const char* unit);
Lines time_lines(const Json& report);
Lines unseen_lines(const Json& report);

}  // namespace fake_tensor::report
