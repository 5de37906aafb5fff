// Writes a graph and its weights as a .pt2 archive.
#pragma once

#include <filesystem>

#include "dispatch/trace/capture/graph.h"

namespace fake_tensor::archive {

void write(const capture::Graph& graph, const std::filesystem::path& path);

}  // namespace fake_tensor::archive
