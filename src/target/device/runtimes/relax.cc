// An RPC server around Apache's own build of the runtime, for qemu-user to run.
// Its two arguments are the descriptors that it reads and writes. It listens on no port.

#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/shape.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>
#include <tvm/ffi/string.h>
#include <unistd.h>

#include <cstring>
#include <string>
#include <vector>

using namespace tvm::ffi;

struct Heap {
  // Kernels count on this alignment.
  void AllocData(DLTensor* tensor) { tensor->data = aligned_alloc(64, (GetDataSize(*tensor) / 64 + 1) * 64); }
  void FreeData(DLTensor* tensor) { free(tensor->data); }
};

// The arrays of one result: a line of type and sizes for each, and all their bytes.
struct Flat {
  std::string lines, bytes;

  void add(const std::string& type, ShapeView shape, const void* data, size_t size) {
    lines += type;
    for (int64_t length : shape) lines += " " + std::to_string(length);
    lines += "\n";
    bytes.append(static_cast<const char*>(data), size);
  }

  void add(const Any& result) {
    if (auto tensor = result.as<Tensor>()) {
      const DLTensor& view = *tensor->GetDLTensorPtr();
      add(DLDataTypeToString(view.dtype), tensor->shape(), static_cast<char*>(view.data) + view.byte_offset, GetDataSize(view));
    } else if (auto shape = result.as<Shape>()) {
      add("int64", Shape{int64_t(shape->size())}, shape->data(), 8 * shape->size());
    } else if (auto whole = result.as<int64_t>()) {
      add("int64", Shape{}, &*whole, 8);
    } else if (auto real = result.as<double>()) {
      add("float64", Shape{}, &*real, 8);
    } else {
      for (const Any& part : result.cast<Array<Any>>()) add(part);
    }
  }
};

// Calls a VM's main function in one exchange. TVM's own calls take three for each array, and under
// emulation those cost more than the compile. Each array comes as its type, its sizes and its bytes.
void call_flat(PackedArgs arguments, Any* answer) {
  std::vector<Any> tensors;
  for (int at = 1; at < arguments.size(); at += 3) {
    Bytes sizes = arguments[at + 1].cast<Bytes>(), data = arguments[at + 2].cast<Bytes>();
    std::vector<int64_t> shape(sizes.size() / 8);
    memcpy(shape.data(), sizes.data(), sizes.size());
    DLDataType type = StringToDLDataType(arguments[at].cast<String>());
    Tensor tensor = Tensor::FromNDAlloc(Heap(), Shape(shape), type, DLDevice{kDLCPU, 0});
    memcpy(tensor.data_ptr(), data.data(), std::min(data.size(), GetDataSize(*tensor.GetDLTensorPtr())));
    tensors.push_back(tensor);
  }
  std::vector<AnyView> views(tensors.begin(), tensors.end());
  Any result;
  arguments[0].cast<Module>()->GetFunction("main").value().CallPacked(views.data(), views.size(), &result);
  Flat flat;
  flat.add(result);
  *answer = Bytes(flat.lines + ";" + flat.bytes);
}

int main(int, char** arguments) {
  int from = std::stoi(arguments[1]), to = std::stoi(arguments[2]);
  auto send = [to](Bytes data) -> int64_t { return write(to, data.data(), data.size()); };
  auto receive = [from](size_t most) {
    static char data[1 << 16];
    ssize_t count = read(from, data, std::min(most, sizeof data));
    if (count <= 0) _exit(0);
    return Bytes(data, count);
  };
  Function::SetGlobal("tvm.rpc.server.load_module", Function::GetGlobalRequired("ffi.ModuleLoadFromFile"));
  Function::SetGlobal("getpid", Function::FromTyped([]() -> int64_t { return getpid(); }));
  Function::SetGlobal("call_flat", Function::FromPacked(call_flat));
  Function::GetGlobalRequired("rpc.ServerLoop")(Function::FromTyped(send), Function::FromTyped(receive));
}
