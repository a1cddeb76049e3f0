// Tell torch that it has CUDA.
#pragma once
#include <ATen/detail/CUDAHooksInterface.h>
#include <torch/csrc/distributed/c10d/reducer_timer.hpp>

#include <optional>

#include "memory.h"

namespace fake {
// Methods without `override` are missing from some releases' interface.
struct Hooks final : at::CUDAHooksInterface {
  void init() const {}
  void initCUDA() const {}
  bool isBuilt() const { return true; }
  bool isAvailable() const { return hasCUDA(); }
  bool hasCUDA() const override { return device_count(); }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  int getNumGPUs() const override { return device_count(); }
  DeviceIndex deviceCount() const { return device_count(); }
  DeviceIndex current_device() const override { return current; }
  DeviceIndex getCurrentDevice() const { return current; }

  bool isPinnedPtr(const void* data) const override { return PinnedAllocator::holds(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return pinned_allocator; }

  const at::Generator& getDefaultGenerator(DeviceIndex index) const { return generator_of(index); }
  const at::Generator& getDefaultCUDAGenerator(DeviceIndex index) const { return generator_of(index); }
  at::Generator getNewGenerator(DeviceIndex) const { return at::detail::createCPUGenerator(); }
};

struct Timer final : c10d::Timer {  // DDP insists on one
  std::optional<int64_t> measureDifference(Event, Event) override { return std::nullopt; }
};

void install_hooks() {
  c10::SetAllocator(c10::kCUDA, device_allocator);
  c10::impl::device_guard_impl_registry[static_cast<size_t>(c10::kCUDA)].store(new Guard);
  c10d::TimerRegistry()->Register(c10::kCUDA, [](Device) { return std::make_unique<Timer>(); });
  // torch has made its one object of hooks already, and keeps it.
  static_assert(sizeof(Hooks) == sizeof(at::CUDAHooksInterface));
  new (const_cast<at::CUDAHooksInterface*>(&at::detail::getCUDAHooks())) Hooks;
}
}  // namespace fake
