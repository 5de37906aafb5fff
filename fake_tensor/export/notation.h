// What an archive's JSON holds as strings for Python: SymPy's and pytree's notations, and names.
#pragma once

#include "dispatch/trace/capture/graph.h"

namespace fake_tensor::archive {

// PyTorch tells a symbol's kind from its first letter, so dimensions become s0, s1...
std::string symbol_name(size_t index);

std::string sympy_text(const symbolic::Formula& formula,
                       const std::vector<symbolic::Formula>& symbols);

std::string tree_text(const capture::Nesting& nesting);

// PyTorch pastes the name of a weight into Python code. Throws unless it would stay a name there.
void check_weight_name(const std::string& name);

}  // namespace fake_tensor::archive
