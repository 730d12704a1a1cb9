// Stand-ins for the wheel's CUDA kernels. Each takes its inputs out of the simulated memory, has TensorFlow's CPU
// kernel do the work, and puts the results back. Ops that only pass tensors on, as staging does, need no stand-in.

#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "memory.h"
#include "tensorflow/c/eager/c_api.h"
#include "tensorflow/c/kernels.h"

extern "C" void TFE_OpSetAttrValueProto(const TFE_Op*, const char* name, const void* proto, size_t bytes, TF_Status*);

namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

Owned<TF_Status> NewStatus() { return {TF_NewStatus(), TF_DeleteStatus}; }

struct Registration {
  const char* op;
  std::vector<std::pair<const char*, int>> dtypes;
  std::vector<const char*> host_arguments;
};

// build.py writes this from the wheel's own list, so that nodes are placed as they would be on an NVIDIA GPU.
const Registration kRegistrations[] = {
#include "registrations.inc"
};

uint64_t TakeVarint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0;; shift += 7) {
    const uint8_t byte = bytes.front();
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7Fu} << shift;
    if (byte < 0x80) return value;
  }
}

// The values of one field of a protobuf message that has only strings and messages in it, as a NodeDef has.
std::vector<std::string> Field(std::string_view message, uint64_t number) {
  std::vector<std::string> values;
  while (!message.empty()) {
    const uint64_t tag = TakeVarint(message);
    const uint64_t length = TakeVarint(message);
    if (tag >> 3 == number) values.emplace_back(message.substr(0, length));
    message.remove_prefix(length);
  }
  return values;
}

struct Node {
  std::string op;
  // Each name, with its serialized AttrValue.
  std::vector<std::pair<std::string, std::string>> attributes;
};

void* CreateNode(TF_OpKernelConstruction* construction) {
  constexpr int kOp = 2, kAttr = 5, kKey = 1, kValue = 2;
  Owned<TF_Buffer> buffer(TF_OpKernelConstruction_GetNodeDef(construction, NewStatus().get()), TF_DeleteBuffer);
  const std::string_view node_def(static_cast<const char*>(buffer->data), buffer->length);
  Node* node = new Node{Field(node_def, kOp).front(), {}};
  for (const std::string& entry : Field(node_def, kAttr)) {
    const std::string name = Field(entry, kKey).front();
    if (name.front() != '_') node->attributes.emplace_back(name, Field(entry, kValue).front());
  }
  return node;
}

void DeleteNode(void* node) { delete static_cast<Node*>(node); }

TFE_Context* NewCpuContext() {
  const char no_gpu[] = {0x0A, 7, 0x0A, 3, 'G', 'P', 'U', 0x10, 0};  // ConfigProto(device_count={"GPU": 0})
  Owned<TFE_ContextOptions> options(TFE_NewContextOptions(), TFE_DeleteContextOptions);
  TFE_ContextOptionsSetConfig(options.get(), no_gpu, sizeof no_gpu, NewStatus().get());
  return TFE_NewContext(options.get(), NewStatus().get());
}

std::vector<int64_t> ShapeOf(const TF_Tensor* tensor) {
  std::vector<int64_t> shape;
  for (int axis = 0; axis < TF_NumDims(tensor); ++axis) shape.push_back(TF_Dim(tensor, axis));
  return shape;
}

void CopyValues(TF_Tensor* to, const TF_Tensor* from) {
  std::memcpy(simulation::Readable(TF_TensorData(to)), simulation::Readable(TF_TensorData(from)),
              TF_TensorByteSize(from));
}

void AddInput(TFE_Op* op, TF_OpKernelContext* context, int number, TF_Status* status) {
  TF_Tensor* given;
  TF_GetInput(context, number, &given, status);
  Owned<TF_Tensor> input(given, TF_DeleteTensor);
  const std::vector<int64_t> shape = ShapeOf(given);
  Owned<TF_Tensor> copy(TF_AllocateTensor(TF_TensorType(given), shape.data(), shape.size(), TF_TensorByteSize(given)),
                        TF_DeleteTensor);
  CopyValues(copy.get(), given);
  Owned<TFE_TensorHandle> handle(TFE_NewTensorHandle(copy.get(), status), TFE_DeleteTensorHandle);
  TFE_OpAddInput(op, handle.get(), status);
}

void SetOutput(TF_OpKernelContext* context, int number, TFE_TensorHandle* computed, TF_Status* status) {
  Owned<TFE_TensorHandle> handle(computed, TFE_DeleteTensorHandle);
  Owned<TF_Tensor> result(TFE_TensorHandleResolve(computed, status), TF_DeleteTensor);
  const std::vector<int64_t> shape = ShapeOf(result.get());
  Owned<TF_Tensor> output(TF_AllocateOutput(context, number, TF_TensorType(result.get()), shape.data(), shape.size(),
                                            TF_TensorByteSize(result.get()), status),
                          TF_DeleteTensor);
  if (output) CopyValues(output.get(), result.get());
}

void Compute(void* kernel, TF_OpKernelContext* context) {
  static TFE_Context* const cpu = NewCpuContext();
  const Node& node = *static_cast<Node*>(kernel);
  const Owned<TF_Status> owned_status = NewStatus();
  TF_Status* status = owned_status.get();

  Owned<TFE_Op> op(TFE_NewOp(cpu, node.op.c_str(), status), TFE_DeleteOp);
  for (int number = 0; number < TF_NumInputs(context); ++number) AddInput(op.get(), context, number, status);
  for (const auto& [name, value] : node.attributes) {
    TFE_OpSetAttrValueProto(op.get(), name.c_str(), value.data(), value.size(), status);
  }
  int count = TF_NumOutputs(context);
  std::vector<TFE_TensorHandle*> results(count);
  TFE_Execute(op.get(), results.data(), &count, status);
  for (int number = 0; number < count && TF_GetCode(status) == TF_OK; ++number) {
    SetOutput(context, number, results[number], status);
  }
  if (TF_GetCode(status) != TF_OK) TF_OpKernelContext_Failure(context, status);
}

}  // namespace

void TF_InitKernel() {
  const Owned<TF_Status> status = NewStatus();
  for (const Registration& each : kRegistrations) {
    TF_KernelBuilder* builder = TF_NewKernelBuilder(each.op, "GPU", CreateNode, Compute, DeleteNode);
    for (const auto& [attribute, dtype] : each.dtypes) {
      TF_KernelBuilder_TypeConstraint(builder, attribute, static_cast<TF_DataType>(dtype), status.get());
    }
    for (const char* argument : each.host_arguments) TF_KernelBuilder_HostMemory(builder, argument);
    TF_KernelBuilder_Priority(builder, 1);  // above the CUDA kernel's
    TF_RegisterKernelBuilder(each.op, builder, status.get());
  }
}
