// An RPC server with the runtime of TVM 0.19, for qemu-user to run. Nobody publishes that runtime
// for Arm, so it is compiled from the source that comes in the toolchain's wheel.
// Its two arguments are the descriptors that it reads and writes. It listens on no port.

#define DMLC_USE_LOGGING_LIBRARY <tvm/runtime/logging.h>
#define TVM_USE_LIBBACKTRACE 0

// The wheel lacks a header that this one needs. Only the ahead-of-time executor uses either.
#define TVM_RUNTIME_METADATA_H_
namespace tvm::runtime::metadata {
class Metadata;
}

#include <unistd.h>

#include "src/runtime/builtin_fp16.cc"
#include "src/runtime/c_runtime_api.cc"
#include "src/runtime/const_loader_module.cc"
#include "src/runtime/container.cc"
#include "src/runtime/contrib/sort/sort.cc"
#include "src/runtime/cpu_device_api.cc"
#include "src/runtime/debug.cc"
#include "src/runtime/dso_library.cc"
#include "src/runtime/file_utils.cc"
#include "src/runtime/graph_executor/graph_executor.cc"
#include "src/runtime/graph_executor/graph_executor_factory.cc"
#include "src/runtime/library_module.cc"
#include "src/runtime/logging.cc"
#include "src/runtime/memory/memory_manager.cc"
#include "src/runtime/module.cc"
#include "src/runtime/ndarray.cc"
#include "src/runtime/object.cc"
#include "src/runtime/profiling.cc"
#include "src/runtime/registry.cc"
#include "src/runtime/rpc/rpc_channel.cc"
#include "src/runtime/rpc/rpc_endpoint.cc"
#include "src/runtime/rpc/rpc_local_session.cc"
#include "src/runtime/rpc/rpc_module.cc"
#include "src/runtime/rpc/rpc_session.cc"
#include "src/runtime/thread_pool.cc"
#include "src/runtime/threading_backend.cc"
#include "src/runtime/vm/bytecode.cc"
#include "src/runtime/vm/executable.cc"
#include "src/runtime/vm/vm.cc"
#include "src/runtime/workspace_pool.cc"

using namespace tvm::runtime;

TVM_REGISTER_GLOBAL("tvm.rpc.server.load_module").set_body_typed([](std::string path) {
  return Module::LoadFromFile(path);
});
TVM_REGISTER_GLOBAL("getpid").set_body_typed([]() -> int64_t { return getpid(); });

struct Pipes final : RPCChannel {
  int from, to;
  Pipes(int from, int to) : from(from), to(to) {}
  size_t Send(const void* data, size_t size) final { return counted(write(to, data, size)); }
  size_t Recv(void* data, size_t size) final { return counted(read(from, data, size)); }
  static size_t counted(ssize_t count) {
    if (count <= 0) _exit(0);
    return count;
  }
};

int main(int, char** arguments) {
  auto pipes = std::make_unique<Pipes>(std::stoi(arguments[1]), std::stoi(arguments[2]));
  RPCEndpoint::Create(std::move(pipes), "emulator", "")->ServerLoop();
}
