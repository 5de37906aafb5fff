// Reads the weights that Python has saved, into a module of C++.
#include <ATen/ops/empty.h>
#include <ATen/ops/from_file.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <c10/core/GradMode.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/export/pt2_archive_constants.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>

#include "dispatch/core/mode.h"
#include "fake_tensor/export/schema.h"
#include "fake_tensor/tensors.h"

namespace fake_tensor {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using Stored = std::map<std::string, at::Tensor>;

at::Tensor bytes_in(c10::Storage storage) {
  return at::empty({0}, at::kByte).set_(std::move(storage));
}

// `view` refuses bytes that are not aligned, which a file need not be.
at::Tensor elements_in(const at::Tensor& bytes, c10::ScalarType dtype) {
  const bool is_aligned = bytes.storage_offset() % static_cast<int64_t>(elementSize(dtype)) == 0;
  return bytes.numel() == 0 ? at::empty({0}, dtype)
                            : (is_aligned ? bytes : bytes.clone()).view(dtype);
}

c10::ScalarType dtype_in_safetensors(const std::string& name) {
  using enum c10::ScalarType;
  static const std::map<std::string, c10::ScalarType> kDtypes{{"BOOL", Bool},
                                                              {"U8", Byte},
                                                              {"I8", Char},
                                                              {"I16", Short},
                                                              {"U16", UInt16},
                                                              {"I32", Int},
                                                              {"U32", UInt32},
                                                              {"I64", Long},
                                                              {"U64", UInt64},
                                                              {"F16", Half},
                                                              {"BF16", BFloat16},
                                                              {"F32", Float},
                                                              {"F64", Double},
                                                              {"C64", ComplexFloat},
                                                              {"F8_E4M3", Float8_e4m3fn},
                                                              {"F8_E5M2", Float8_e5m2},
                                                              {"F8_E8M0", Float8_e8m0fnu}};
  TORCH_CHECK_VALUE(kDtypes.contains(name), "it has the unknown dtype ", name);
  return kDtypes.at(name);
}

// Eight bytes give the length of a header in JSON, and the data follows that. It stays on disk.
Stored read_safetensors(const fs::path& path) {
  constexpr int64_t kLongestHeader = 100'000'000;  // as the format has it
  const auto size = static_cast<int64_t>(fs::file_size(path));
  int64_t length = -1;
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(&length), sizeof(length));
  TORCH_CHECK_VALUE(length >= 0 && length <= std::min(size - 8, kLongestHeader),
                    "it does not begin with a safetensors header");
  const at::Tensor file = at::from_file(path.string(), /*shared=*/false, size, at::kByte);
  const auto* start = static_cast<const char*>(file.const_data_ptr()) + 8;
  json header = json::parse(start, start + length);
  header.erase("__metadata__");
  const at::Tensor data = file.slice(0, 8 + length);
  Stored stored;
  for (const auto& [name, entry] : header.items()) {
    const auto [begin, end] = entry.at("data_offsets").get<std::array<int64_t, 2>>();
    TORCH_CHECK_VALUE(0 <= begin && begin <= end && end <= data.numel(), "'", name,
                      "' lies past its end");
    stored[name] = elements_in(data.slice(0, begin, end), dtype_in_safetensors(entry.at("dtype")))
                       .view(entry.at("shape").get<std::vector<int64_t>>());
  }
  return stored;
}

Stored read_shards(const fs::path& index) {
  const json listing = json::parse(std::ifstream(index));
  std::set<std::string> files;
  for (const json& file : listing.at("weight_map")) files.insert(file.get<std::string>());
  Stored stored;
  for (const std::string& file : files) stored.merge(read_safetensors(index.parent_path() / file));
  return stored;
}

// Constants, such as buffers that are not persistent, are taken only where the module has them.
Stored read_archive(const fs::path& path, const std::set<std::string>& wanted) {
  namespace spec = torch::_export::archive_spec;
  caffe2::serialize::PyTorchStreamReader zip(path.string());
  Stored stored;
  for (const auto& [folder, format] :
       {std::pair(spec::WEIGHTS_DIR, spec::WEIGHTS_CONFIG_FILENAME_FORMAT),
        std::pair(spec::CONSTANTS_DIR, spec::CONSTANTS_CONFIG_FILENAME_FORMAT)}) {
    const auto [text, length] =
        zip.getRecord(absl::StrReplaceAll(std::string(format), {{"{}", "model"}}));
    std::map<std::string, at::Tensor> records;
    for (const auto& weight : archive::weights_in({static_cast<const char*>(text.get()), length})) {
      if (folder == spec::CONSTANTS_DIR && !wanted.contains(weight.name)) continue;
      const std::string record = c10::str(folder, weight.file);
      TORCH_CHECK_VALUE(zip.hasRecord(record), "'", weight.name,
                        "' is a placeholder, with no values");
      if (!records.contains(record)) {
        auto [data, size] = zip.getRecord(record);
        records[record] = bytes_in({c10::Storage::use_byte_size_t{}, size, std::move(data)});
      }
      stored[weight.name] = elements_in(records[record], weight.dtype)
                                .as_strided(weight.sizes, weight.strides, weight.offset);
    }
  }
  return stored;
}

Stored read_weights(const fs::path& path, const std::set<std::string>& wanted) {
  const dispatch::Scope for_real(dispatch::Scope::Kind::kSuspended, nullptr);
  std::string cause = "its name ends in none of .pt2, .safetensors and .json";
  try {
    TORCH_CHECK_VALUE(fs::is_regular_file(path), "there is no such file");
    if (path.extension() == ".pt2") return read_archive(path, wanted);
    if (path.extension() == ".safetensors") return read_safetensors(path);
    if (path.extension() == ".json") return read_shards(path);
  } catch (const c10::Error& error) {
    cause = error.msg();
  } catch (const std::exception& error) {
    cause = error.what();
  }
  TORCH_CHECK_VALUE(false, "load_weights: cannot read ", path, ": ", cause);
}

// A file may have a tensor that is tied to another under only one of its names.
void check_match(const internal::NamedTensors& tensors, Stored left_over, const fs::path& path) {
  constexpr size_t kMostShown = 20;
  std::set<const c10::TensorImpl*> loaded;
  std::vector<std::string> problems;
  for (const auto& [name, tensor] : tensors) {
    const auto found = left_over.extract(name);
    if (found.empty()) continue;
    loaded.insert(tensor.unsafeGetTensorImpl());
    if (found.mapped().sizes() == tensor.sizes()) continue;
    problems.push_back(c10::str("'", name, "' has size ", found.mapped().sizes(), " there, and ",
                                tensor.sizes(), " in the module"));
  }
  for (const auto& [name, tensor] : tensors) {
    if (!loaded.contains(tensor.unsafeGetTensorImpl()))
      problems.push_back("it lacks '" + name + "'");
  }
  for (const auto& [name, tensor] : left_over)
    problems.push_back("the module lacks '" + name + "'");
  const size_t count = problems.size();
  problems.resize(std::min(count, kMostShown));
  TORCH_CHECK_VALUE(count == 0, "load_weights: ", path, " does not match the module:\n  ",
                    absl::StrJoin(problems, "\n  "),
                    count > kMostShown ? c10::str("\n  and ", count - kMostShown, " more") : "");
}

}  // namespace

void internal::load_weights(const NamedTensors& tensors, const fs::path& path) {
  std::set<std::string> names;
  for (const NamedTensor& named : tensors) names.insert(named.name);
  const Stored stored = read_weights(path, names);
  check_match(tensors, stored, path);
  const c10::NoGradGuard no_grad;
  for (const auto& [name, tensor] : tensors) {
    if (stored.contains(name)) tensor.copy_(stored.at(name));
  }
}

}  // namespace fake_tensor
