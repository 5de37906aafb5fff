#include "fake_tensor/export/archive.h"

#include <ATen/EmptyTensor.h>
#include <absl/strings/str_replace.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/export/pt2_archive_constants.h>

#include <fstream>

#include "dispatch/core/tensor.h"
#include "dispatch/values/evaluate.h"
#include "fake_tensor/export/notation.h"
#include "fake_tensor/export/placeholders.h"
#include "fake_tensor/export/schema.h"
#include "fake_tensor/export/whole_file.h"

namespace fake_tensor::archive {
namespace {

namespace spec = torch::_export::archive_spec;
using capture::Weight;

// The version of the zip container that PyTorch's own writer asks for.
constexpr uint64_t kContainerVersion = 6;

// One file of the archive: a run of elements that holds one weight, or several that overlap.
struct Record {
  std::vector<const Weight*> weights;
  int64_t begin;
  int64_t end;
};

Record record_of(const Weight& weight) {
  const at::Tensor& tensor = weight.initial;
  const auto extent = static_cast<int64_t>(
      at::detail::computeStorageNbytes(tensor.sizes(), tensor.strides(), /*itemsize=*/1));
  return {{&weight}, tensor.storage_offset(), tensor.storage_offset() + extent};
}

// Ties are written once. Weights that only lie in one large buffer are written apart.
std::vector<Record> plan_records(const std::vector<const Weight*>& weights) {
  using Key = std::tuple<size_t, c10::ScalarType, bool, bool, int64_t>;
  std::map<const c10::StorageImpl*, size_t> storages;
  std::multimap<Key, Record> sorted;
  for (const Weight* weight : weights) {
    const at::Tensor& tensor = weight->initial;
    const size_t storage =
        storages.try_emplace(tensor.storage().unsafeGetStorageImpl(), storages.size())
            .first->second;
    sorted.emplace(Key{storage, tensor.scalar_type(), tensor.is_conj(), tensor.is_neg(),
                       tensor.storage_offset()},
                   record_of(*weight));
  }
  std::vector<Record> records;
  Key last{};
  for (auto& [key, record] : sorted) {
    std::get<4>(last) = record.begin;
    if (!records.empty() && key == last && record.begin < records.back().end) {
      records.back().weights.push_back(record.weights.front());
      records.back().end = std::max(records.back().end, record.end);
    } else {
      records.push_back(std::move(record));
    }
    last = key;
  }
  return records;
}

at::Tensor elements_of(const Record& record) {
  const at::Tensor& first = record.weights.front()->initial;
  at::Tensor flat = dispatch::fake_like(first, first.storage());
  flat.unsafeGetTensorImpl()->set_sizes_and_strides(c10::IntArrayRef{record.end - record.begin},
                                                    c10::IntArrayRef{1}, record.begin);
  return flat;
}

class Writer {
 public:
  explicit Writer(const std::filesystem::path& path)
      : file_(path), draft_(file_.draft()), zip_([this](const void* data, size_t size) {
          // This must not throw, since libtorch's writer also calls it from its destructor.
          draft_.write(static_cast<const char*>(data), static_cast<std::streamsize>(size));
          return size;
        }) {
    zip_.setMinVersion(kContainerVersion);
  }

  // A `{}` in the name stands for the model's.
  void add_text(std::string_view name, std::string_view text) {
    zip_.writeRecord(absl::StrReplaceAll(std::string(name), {{"{}", "model"}}), text.data(),
                     text.size());
    file_.check(draft_.good());
  }

  void add_weights(const std::vector<const Weight*>& weights, std::string_view folder,
                   std::string_view prefix, std::string_view config) {
    std::vector<Payload> payloads;
    size_t count = 0;
    for (const Record& record : plan_records(weights)) {
      const std::string name = c10::str(prefix, count++);
      for (const Weight* weight : record.weights) {
        payloads.push_back({weight, name, weight->initial.storage_offset() - record.begin});
        named_.push_back({c10::str("'", weight->name, "'"), weight->initial});
      }
      add_record(c10::str(folder, name), elements_of(record));
    }
    add_text(config, payloads_json(payloads));
  }

  void commit() {
    const std::string left_out = placeholders_.finish("save", [&] { return named_; });
    if (!left_out.empty()) add_text(Placeholders::kRecord, left_out);
    zip_.writeEndOfFile();
    draft_.close();
    file_.check(draft_.good());
    file_.commit();
  }

 private:
  void add_record(const std::string& name, const at::Tensor& fake) {
    if (const std::optional<at::Tensor> known = placeholders_.values_to_write(name, fake)) {
      const dispatch::ComputingForReal for_real;
      const at::Tensor values = known->resolve_conj().resolve_neg();
      zip_.writeRecord(name, values.numel() > 0 ? values.const_data_ptr() : "", values.nbytes());
      file_.check(draft_.good());
    }
    dispatch::release_mapped_pages(fake);
  }

  WholeFile file_;
  std::ofstream draft_;
  caffe2::serialize::PyTorchStreamWriter zip_;
  Placeholders placeholders_;
  internal::NamedTensors named_;
};

}  // namespace

void write(const capture::Graph& graph, const std::filesystem::path& path) {
  std::error_code reported_by_the_writer;
  TORCH_CHECK_VALUE(path.has_filename() && !is_directory(path, reported_by_the_writer),
                    "save: ", path, " does not name a file");
  std::vector<const Weight*> state;
  std::vector<const Weight*> constants;
  for (const Weight& weight : graph.weights) {
    check_weight_name(weight.name);
    (weight.kind == Weight::Kind::kConstant ? constants : state).push_back(&weight);
  }
  Writer writer(path);
  writer.add_text(spec::ARCHIVE_FORMAT_PATH, spec::ARCHIVE_FORMAT_VALUE);
  writer.add_text(spec::ARCHIVE_VERSION_PATH, spec::ARCHIVE_VERSION_VALUE);
  writer.add_text(spec::MODELS_FILENAME_FORMAT, program_json(graph));
  writer.add_text(spec::SAMPLE_INPUTS_FILENAME_FORMAT, "");
  writer.add_weights(state, spec::WEIGHTS_DIR, spec::WEIGHT_FILENAME_PREFIX,
                     spec::WEIGHTS_CONFIG_FILENAME_FORMAT);
  writer.add_weights(constants, spec::CONSTANTS_DIR, spec::TENSOR_CONSTANT_FILENAME_PREFIX,
                     spec::CONSTANTS_CONFIG_FILENAME_FORMAT);
  writer.commit();
}

}  // namespace fake_tensor::archive
