#include "backends/torch/plugin/cuda_device.h"

#include <ATen/DeviceAccelerator.h>
#include <c10/util/Exception.h>
#include <dlfcn.h>

#include <array>
#include <bit>
#include <exception>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "backends/torch/plugin/row_kernels.h"

namespace forevec::libtorch {

extern const char* const row_kernels_source;  // The text of row_kernels.h.

namespace {

// A shared library of C functions that return 0 on success. The arguments must have the exact
// types of the function's parameters.
class CLibrary {
 public:
  explicit CLibrary(const char* file_name) : handle_(dlopen(file_name, RTLD_NOW | RTLD_LOCAL)) {
    TORCH_CHECK(handle_ != nullptr, "cannot load ", file_name, ": ", dlerror());
  }

  template <class... Arguments>
  int try_call(const char* name, Arguments... arguments) const {
    void* function = dlsym(handle_, name);
    TORCH_CHECK(function != nullptr, "cannot find the function ", name);
    return reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  }

  template <class... Arguments>
  void call(const char* name, Arguments... arguments) const {
    const int status = try_call(name, arguments...);
    TORCH_CHECK(status == 0, name, " returned the error code ", status);
  }

 private:
  void* handle_;
};

const CLibrary& get_driver() {
  static const CLibrary library("libcuda.so.1");
  return library;
}

int get_device_handle(int gpu) {
  int device = 0;
  get_driver().call("cuInit", 0U);
  get_driver().call("cuDeviceGet", &device, gpu);
  return device;
}

constexpr int capability_major_attribute = 75;
constexpr int capability_minor_attribute = 76;

int get_attribute(int gpu, int attribute) {
  int value = 0;
  get_driver().call("cuDeviceGetAttribute", &value, attribute, get_device_handle(gpu));
  return value;
}

std::vector<char> compile_kernels(int gpu) {
  // PyTorch links this library to the NVRTC of its own CUDA version.
  const CLibrary nvrtc("libcaffe2_nvrtc.so");
  void* program = nullptr;
  nvrtc.call("nvrtcCreateProgram", &program, row_kernels_source, "row_kernels.h", 0, nullptr,
             nullptr);
  const CudaHandle owner(program, [&](void* p) { nvrtc.try_call("nvrtcDestroyProgram", &p); });
  const auto read_output = [&](const std::string& getter) {
    std::size_t size = 0;
    nvrtc.call((getter + "Size").c_str(), program, &size);
    std::vector<char> bytes(size);
    nvrtc.call(getter.c_str(), program, bytes.data());
    return bytes;
  };

  const std::string architecture = "--gpu-architecture=sm_" +
                                   std::to_string(get_attribute(gpu, capability_major_attribute)) +
                                   std::to_string(get_attribute(gpu, capability_minor_attribute));
  const std::array options{architecture.c_str(), "--std=c++17", "--use_fast_math",
                           "--device-as-default-execution-space"};
  const int status =
      nvrtc.try_call("nvrtcCompileProgram", program, int{options.size()}, options.data());
  TORCH_CHECK(status == 0, "NVRTC failed: ", read_output("nvrtcGetProgramLog").data());
  return read_output("nvrtcGetCUBIN");
}

CudaHandle make_stream_guard(void* stream, int gpu) {
  static const CLibrary torch("libtorch_cuda.so");
  void* guard = nullptr;
  torch.call("aoti_torch_create_cuda_stream_guard", stream, gpu, &guard);
  return {guard, [](void* p) { torch.try_call("aoti_torch_delete_cuda_stream_guard", p); }};
}

}  // namespace

int get_compute_capability(int gpu) { return get_attribute(gpu, capability_major_attribute); }

CudaDevice& CudaDevice::get(int gpu) {
  static std::mutex mutex;
  static std::map<int, CudaDevice> devices;
  const std::scoped_lock lock(mutex);
  if (!devices.contains(gpu)) devices.emplace(gpu, CudaDevice(gpu));
  return devices.at(gpu);
}

CudaDevice::CudaDevice(int gpu) : gpu_(gpu) {
  const CLibrary& driver = get_driver();
  const std::vector<char> binary = compile_kernels(gpu);
  driver.call("cuLibraryLoadData", &library_, binary.data(), nullptr, nullptr, 0U, nullptr, nullptr,
              0U);

  void* context = nullptr;
  constexpr unsigned non_blocking = 1;
  driver.call("cuDevicePrimaryCtxRetain", &context, get_device_handle(gpu));
  driver.call("cuCtxPushCurrent_v2", context);
  driver.call("cuStreamCreate", &stream_, non_blocking);
  driver.call("cuStreamCreate", &capture_stream_, non_blocking);
  driver.call("cuCtxPopCurrent_v2", &context);
}

CudaHandle CudaDevice::use_stream() const { return make_stream_guard(stream_, gpu_); }

void CudaDevice::launch(const char* name, const void* parameters, unsigned item_count,
                        unsigned lane_count) {
  void* kernel = nullptr;
  get_driver().call("cuLibraryGetKernel", &kernel, library_, name);
  const int lane_bits = std::countr_zero(lane_count);
  const unsigned items_per_block = kernels::block_size / lane_count;
  const std::array<const void*, 3> arguments{parameters, &item_count, &lane_bits};
  get_driver().call("cuLaunchKernel", kernel, (item_count + items_per_block - 1) / items_per_block,
                    1U, 1U, unsigned{kernels::block_size}, 1U, 1U, 0U,
                    is_capturing_ ? capture_stream_ : stream_, arguments.data(), nullptr);
}

CudaHandle CudaDevice::capture_graph(const std::function<void()>& function) {
  const CLibrary& driver = get_driver();
  const CudaHandle guard = make_stream_guard(capture_stream_, gpu_);
  constexpr int relaxed_mode = 2;  // The allocator may call cudaMalloc meanwhile.
  driver.call("cuStreamBeginCapture_v2", capture_stream_, relaxed_mode);
  is_capturing_ = true;
  std::exception_ptr error;
  try {
    function();
  } catch (...) {
    error = std::current_exception();
  }
  is_capturing_ = false;

  void* graph = nullptr;
  const int status = driver.try_call("cuStreamEndCapture", capture_stream_, &graph);
  const CudaHandle owner(graph, [&](void* p) { driver.try_call("cuGraphDestroy", p); });
  if (error) std::rethrow_exception(error);
  TORCH_CHECK(status == 0, "cuStreamEndCapture returned the error code ", status);
  void* executable = nullptr;
  driver.call("cuGraphInstantiateWithFlags", &executable, graph, 0ULL);
  return {executable, [](void* p) { get_driver().try_call("cuGraphExecDestroy", p); }};
}

void CudaDevice::launch_graph(const CudaHandle& graph) const {
  get_driver().call("cuGraphLaunch", graph.get(), stream_);
}

std::int64_t CudaDevice::count_memory_releases() const {
  return at::accelerator::getDeviceStats(static_cast<at::DeviceIndex>(gpu_)).num_device_free;
}

}  // namespace forevec::libtorch
