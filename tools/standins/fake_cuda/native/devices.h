// Which devices there are, and which is current. Work is done at once, so streams order nothing.
#pragma once
#include <ATen/CPUGeneratorImpl.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace fake {
using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

constexpr int MOST_DEVICES = 4;
thread_local DeviceIndex current = 0;
void (*sync_listener)(const char*) = nullptr;

// On a GPU, the host would wait here until the device has caught up.
void note_sync(const char* cause) {
  if (sync_listener) sync_listener(cause);
}

// Read at each call, since a rank is a fork that gets its variables after torch is imported.
int device_count() {
  const char* variable = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!variable) return MOST_DEVICES;
  std::string_view listed(variable);
  if (listed.empty() || listed[0] == '-') return 0;
  return std::min<int>(MOST_DEVICES, std::count(listed.begin(), listed.end(), ',') + 1);
}

Device cuda(int index = -1) { return Device(c10::kCUDA, index < 0 ? current : index); }

Device require_visible(Device device) {
  TORCH_CHECK(device_count(), "No CUDA GPUs are available");
  TORCH_CHECK(device.index() < device_count(), "CUDA error: invalid device ordinal");
  return device;
}

// Like all state here it is never destroyed: torch's threads outlive the static destructors.
at::Generator& generator_of(int index) {
  static auto* generators = [] {
    auto* made = new at::Generator[MOST_DEVICES];
    std::generate_n(made, MOST_DEVICES, [] { return at::detail::createCPUGenerator(); });
    return made;
  }();
  return generators[cuda(index).index()];
}

// Methods without `override` are missing from some releases' interface.
struct Guard final : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return c10::kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return device_count(); }
  Device getDevice() const override { return cuda(); }
  void setDevice(Device device) const override { uncheckedSetDevice(require_visible(device)); }
  void uncheckedSetDevice(Device device) const noexcept override {
    current = cuda(device.index()).index();
  }
  Device exchangeDevice(Device device) const override {
    Device before = cuda();
    setDevice(device);
    return before;
  }

  Stream getStream(Device device) const noexcept override {
    return Stream(Stream::DEFAULT, cuda(device.index()));
  }
  Stream getDefaultStream(Device device) const override { return getStream(device); }
  Stream getStreamFromGlobalPool(Device device, bool) const override { return getStream(device); }
  Stream getNewStream(Device device, int) const { return getStream(device); }
  Stream exchangeStream(Stream stream) const noexcept override { return stream; }
  bool queryStream(const Stream&) const override { return true; }

  void record(void**, const Stream&, DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  bool queryEvent(void*) const override { return true; }

  void synchronizeStream(const Stream&) const override { note_sync("synchronize"); }
  void synchronizeEvent(void*) const { note_sync("synchronize"); }
  void synchronizeDevice(DeviceIndex) const { note_sync("synchronize"); }
};
}  // namespace fake
