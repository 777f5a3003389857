#include "kernels/cuda/loader/shared_library.h"

#include <dlfcn.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <utility>
#include <vector>

#include "core/error.h"

namespace lockstep::cuda {
namespace {

std::vector<std::string> toolkit_folders(const char* folder_at_build) {
  std::vector<std::string> folders = {folder_at_build};
  for (const char* variable : {"NCCL_ROOT", "NCCL_HOME", "CUDA_HOME", "CUDA_PATH"}) {
    if (const char* root = std::getenv(variable)) {
      folders.insert(folders.end(), {fmt::format("{}/lib64", root), fmt::format("{}/lib", root)});
    }
  }
  folders.insert(folders.end(), {"/usr/local/cuda/lib64", "/usr/local/cuda/lib"});
  return folders;
}

// Only Python knows where its packages are.
std::vector<std::string> pip_folders() {
  FILE* python = popen(
      "python3 -c 'import glob, sys\n"
      "for p in filter(None, sys.path):\n"
      "  for folder in glob.glob(glob.escape(p) + \"/nvidia/*/lib\"): print(folder)' 2>/dev/null",
      "r");
  if (python == nullptr) return {};
  std::vector<std::string> folders;
  for (std::array<char, 4096> line{}; std::fgets(line.data(), line.size(), python) != nullptr;) {
    folders.emplace_back(line.data()).pop_back();
  }
  pclose(python);
  return folders;
}

void* open_in(const std::vector<std::string>& folders, const std::string& name) {
  for (const std::string& folder : folders) {
    if (void* handle = dlopen(fmt::format("{}/{}", folder, name).c_str(), RTLD_LAZY)) return handle;
  }
  return nullptr;
}

}  // namespace

SharedLibrary::SharedLibrary(std::string name, const char* folder_at_build)
    : name_(std::move(name)), handle_(dlopen(name_.c_str(), RTLD_LAZY)) {
  if (handle_ != nullptr) return;
  const std::string complaint = dlerror();
  handle_ = open_in(toolkit_folders(folder_at_build), name_);
  if (handle_ == nullptr) handle_ = open_in(pip_folders(), name_);
  if (handle_ == nullptr) {
    throw InputError(
        "{}; nor is it in a CUDA toolkit or in pip's nvidia packages. If it is elsewhere, add its "
        "folder to LD_LIBRARY_PATH",
        complaint);
  }
}

void* SharedLibrary::symbol(const char* function) const {
  void* address = dlsym(handle_, function);
  if (address == nullptr) throw InputError("{}: too old, it has no {}", name_, function);
  return address;
}

}  // namespace lockstep::cuda
