// The drawings of the pages.
#pragma once

#include "fake_tensor/report/report.h"

namespace fake_tensor::report {

// One device's memory over time, by category. `rows` are its samples.
std::string memory_chart(const Json& device, const Json& rows);
// A numbered point for each row of a sweep that has a time.
std::string sweep_chart(const Json& rows);

}  // namespace fake_tensor::report
