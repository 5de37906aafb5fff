// The answers of cuBLAS and cuDNN that PyTorch cannot do without. Neither asks for a workspace.
#include <cublasLt.h>
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <numeric>

// The functions have CUDA's names, and shorter ones for their parameters.
// NOLINTBEGIN(readability-*)
namespace {

// build.py's stubs make each descriptor 256 bytes of zeros, which these are laid over.
struct TensorDescriptor {
  cudnnDataType_t type;
  int rank;
  std::array<int, CUDNN_DIM_MAX> sizes;
};

struct RnnDescriptor {
  cudnnDataType_t type;
  int gates;
  int directions;
  int input_size;
  int hidden_size;
  int output_size;  // less than the hidden size with a projection
  int layers;

  size_t item_size() const {
    return type == CUDNN_DATA_DOUBLE ? 8 : type == CUDNN_DATA_FLOAT ? 4 : 2;
  }

  // A layer has a matrix for each gate's input, one for each gate's state, and the projection.
  // Each direction counts as a layer.
  std::array<int, 2> matrix(int layer, int index) const {
    if (index == 2 * gates) return {output_size == hidden_size ? 0 : output_size, hidden_size};
    if (index >= gates) return {hidden_size, output_size};
    return {hidden_size, layer < directions ? input_size : directions * output_size};
  }

  // All matrices come first, and then all biases.
  size_t matrix_offset(int layer, int index) const {
    size_t elements = 0;
    for (int earlier = 0; earlier < layer * (2 * gates + 1) + index; ++earlier) {
      const auto [rows, columns] = matrix(earlier / (2 * gates + 1), earlier % (2 * gates + 1));
      elements += static_cast<size_t>(rows) * columns;
    }
    return elements * item_size();
  }
  size_t bias_offset(int layer, int index) const {
    return matrix_offset(layers * directions, 0) +
           item_size() * hidden_size * (layer * 2 * gates + index);
  }
};

struct SequenceDescriptor {
  size_t steps;  // of the whole batch
};

const RnnDescriptor& rnn_in(cudnnRNNDescriptor_t descriptor) {
  return *reinterpret_cast<RnnDescriptor*>(descriptor);
}

void describe(cudnnTensorDescriptor_t descriptor, void** address, const TensorDescriptor& tensor,
              const void* weights, size_t offset) {
  if (descriptor == nullptr) return;
  *reinterpret_cast<TensorDescriptor*>(descriptor) = tensor;
  *address = const_cast<char*>(static_cast<const char*>(weights)) + offset;
}

}  // namespace

extern "C" {

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t* result, int* count) {
  *result = {};
  *count = 1;
  return CUBLAS_STATUS_SUCCESS;
}

// Every graph has one engine.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t* count, void* out) {
  const bool none = type == CUDNN_TYPE_NUMERICAL_NOTE || type == CUDNN_TYPE_BEHAVIOR_NOTE ||
                    type == CUDNN_TYPE_CHAR || name == CUDNN_ATTR_ENGINE_KNOB_INFO ||
                    name == CUDNN_ATTR_ENGINECFG_KNOB_CHOICES;
  if (count != nullptr) *count = none ? 0 : 1;
  if (out == nullptr || room == 0) return CUDNN_STATUS_SUCCESS;
  if (type == CUDNN_TYPE_INT32) *static_cast<int32_t*>(out) = 0;
  if (type == CUDNN_TYPE_INT64) {
    *static_cast<int64_t*>(out) = name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT ? 1 : 0;
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDescriptor_v8(cudnnRNNDescriptor_t descriptor, cudnnRNNAlgo_t,
                                       cudnnRNNMode_t mode, cudnnRNNBiasMode_t,
                                       cudnnDirectionMode_t direction, cudnnRNNInputMode_t,
                                       cudnnDataType_t type, cudnnDataType_t, cudnnMathType_t,
                                       int32_t input_size, int32_t hidden_size, int32_t output_size,
                                       int32_t layers, cudnnDropoutDescriptor_t, uint32_t) {
  const int gates = mode == CUDNN_LSTM ? 4 : mode == CUDNN_GRU ? 3 : 1;
  const int directions = direction == CUDNN_BIDIRECTIONAL ? 2 : 1;
  *reinterpret_cast<RnnDescriptor*>(descriptor) = {type,        gates,       directions, input_size,
                                                   hidden_size, output_size, layers};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t, cudnnRNNDescriptor_t descriptor,
                                         size_t* bytes) {
  const RnnDescriptor& rnn = rnn_in(descriptor);
  *bytes = rnn.bias_offset(rnn.layers * rnn.directions, 0);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetRNNDataDescriptor(cudnnRNNDataDescriptor_t descriptor, cudnnDataType_t,
                                        cudnnRNNDataLayout_t, int, int batch, int,
                                        const int* lengths, void*) {
  *reinterpret_cast<SequenceDescriptor*>(descriptor) = {
      std::accumulate(lengths, lengths + batch, size_t{0})};
  return CUDNN_STATUS_SUCCESS;
}

// Only cuDNN knows what it keeps for the backward pass. This repeats fake_tensor's estimate, so
// that the rest of a step can be compared, and confirms nothing about it.
cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t, cudnnRNNDescriptor_t descriptor,
                                        cudnnForwardMode_t, cudnnRNNDataDescriptor_t input,
                                        size_t* workspace, size_t* reserve) {
  const RnnDescriptor& rnn = rnn_in(descriptor);
  *workspace = 0;
  if (reserve == nullptr) return CUDNN_STATUS_SUCCESS;
  *reserve = reinterpret_cast<SequenceDescriptor*>(input)->steps * rnn.layers * rnn.directions *
             rnn.hidden_size * (rnn.gates + 1) * rnn.item_size();
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t, cudnnRNNDescriptor_t descriptor, int32_t layer,
                                      size_t, const void* weights, int32_t index,
                                      cudnnTensorDescriptor_t matrix, void** matrix_address,
                                      cudnnTensorDescriptor_t bias, void** bias_address) {
  const RnnDescriptor& rnn = rnn_in(descriptor);
  const auto [rows, columns] = rnn.matrix(layer, index);
  describe(matrix, matrix_address, {rnn.type, 3, {1, rows, columns}}, weights,
           rnn.matrix_offset(layer, index));
  describe(bias, bias_address, {rnn.type, 3, {1, rnn.hidden_size, 1}}, weights,
           rnn.bias_offset(layer, index));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetTensorNdDescriptor(cudnnTensorDescriptor_t descriptor, int room,
                                         cudnnDataType_t* type, int* rank, int* sizes, int*) {
  const auto& tensor = *reinterpret_cast<TensorDescriptor*>(descriptor);
  *type = tensor.type;
  *rank = tensor.rank;
  std::copy_n(tensor.sizes.begin(), std::min(room, tensor.rank), sizes);
  return CUDNN_STATUS_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-*)
