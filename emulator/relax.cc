// An RPC server around Apache's own build of the runtime, for qemu-user to run.
// Its two arguments are the descriptors that it reads and writes. It listens on no port.

#include <tvm/ffi/function.h>
#include <tvm/ffi/string.h>
#include <unistd.h>

#include <string>

using namespace tvm::ffi;

int main(int, char** arguments) {
  int from = std::stoi(arguments[1]), to = std::stoi(arguments[2]);
  auto send = [to](Bytes data) -> int64_t { return write(to, data.data(), data.size()); };
  auto receive = [from](int64_t most) {
    std::string data(most, 0);
    ssize_t count = read(from, data.data(), most);
    if (count <= 0) _exit(0);
    return Bytes(data.data(), count);
  };
  Function::SetGlobal("tvm.rpc.server.load_module", Function::GetGlobalRequired("ffi.ModuleLoadFromFile"));
  Function::SetGlobal("getpid", Function::FromTyped([]() -> int64_t { return getpid(); }));
  Function::GetGlobalRequired("rpc.ServerLoop")(Function::FromTyped(send), Function::FromTyped(receive));
}
