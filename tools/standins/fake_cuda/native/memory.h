// A device's memory is the host's under another label. This counts it, and lends it to the CPU.
#pragma once
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/alloc_cpu.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <set>

#include "devices.h"

namespace fake {
using at::Tensor;
using c10::IValue;
using c10::Storage;

struct Usage {
  std::atomic<int64_t> now, peak;
} usage[MOST_DEVICES];

// Keeps alive the memory behind a DataPtr, and counts it if the pointer is a device's.
struct Block {
  Storage owner;
  Device device;
  int64_t size = owner.nbytes();

  Block(Storage owner, Device device) : owner(std::move(owner)), device(device) {
    if (device.is_cpu()) return;
    auto& [now, peak] = usage[device.index()];
    peak = std::max<int64_t>(peak, now += size);
  }
  ~Block() {
    if (device.is_cuda()) usage[device.index()].now -= size;
  }
};

c10::DataPtr borrowed(const Storage& owner, Device device) {
  auto release = [](void* block) { delete static_cast<Block*>(block); };
  return {owner.mutable_data(), new Block(owner, device), release, device};
}

Storage host_storage(size_t size) {
  return Storage(Storage::use_byte_size_t(), size, c10::GetCPUAllocator(), true);
}

struct HostBacked : c10::Allocator {
  void copy_data(void* to, const void* from, size_t size) const override {
    std::memcpy(to, from, size);
  }
};

struct DeviceAllocator final : HostBacked {
  c10::DataPtr allocate(size_t size) override { return borrowed(host_storage(size), cuda()); }
};

struct PinnedAllocator final : HostBacked {
  static inline auto& mutex = *new std::mutex;
  static inline auto& pinned = *new std::set<const void*>;

  static bool holds(const void* data) {
    std::lock_guard lock(mutex);
    return pinned.count(data);
  }
  static void release(void* data) {
    std::lock_guard lock(mutex);
    pinned.erase(data);
    c10::free_cpu(data);
  }
  c10::DataPtr allocate(size_t size) override {
    void* data = c10::alloc_cpu(std::max<size_t>(size, 1));
    std::lock_guard lock(mutex);
    pinned.insert(data);
    return {data, data, release, c10::kCPU};
  }
};

auto* const device_allocator = new DeviceAllocator;
auto* const pinned_allocator = new PinnedAllocator;

// The same bytes, labelled as `device`'s.
Storage relabelled(const Storage& owner, Device device) {
  c10::Allocator* grows_by = device.is_cpu() ? c10::GetCPUAllocator() : device_allocator;
  return Storage(Storage::use_byte_size_t(), owner.nbytes(), borrowed(owner, device), grows_by, true);
}

void move_onto(const Storage& storage, const Storage& host) {
  storage.set_data_ptr_noswap(borrowed(host, storage.device()));
  storage.set_nbytes(host.nbytes());
}

void resize_storage(const Tensor& tensor, int64_t size) {
  const Storage &storage = tensor.storage(), host = host_storage(size);
  size_t kept = std::min<size_t>(size, storage.nbytes());
  if (kept) std::memcpy(host.mutable_data(), storage.data(), kept);
  move_onto(storage, host);
}

void shape_like(const Tensor& tensor, const Tensor& like) {
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(
      like.sizes(), like.strides(), like.storage_offset());
}

Tensor tensor_over(Storage storage, const Tensor& like) {
  c10::InferenceMode as_like(like.is_inference());  // a view is of its base's kind in either mode
  c10::DispatchKeySet keys(storage.device().is_cpu() ? c10::DispatchKey::CPU : c10::DispatchKey::CUDA);
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), keys, like.dtype());
  shape_like(tensor, like);
  tensor._set_conj(like.is_conj());
  tensor._set_neg(like.is_neg());
  return tensor;
}

// The CPU's views of one call's device tensors. They alias each other as those tensors do.
class HostViews {
  std::vector<std::pair<Storage, Storage>> storages;  // the device's, and the host's
  std::vector<std::pair<Tensor, Tensor>> tensors;

  Storage view_of(const Storage& storage) {
    for (auto& [own, host] : storages)
      if (own.is_alias_of(storage)) return host;
    return storages.emplace_back(storage, relabelled(storage, c10::kCPU)).second;
  }

 public:
  Tensor to_host(const Tensor& tensor) {
    if (!tensor.defined() || !tensor.is_cuda()) return tensor;
    for (auto& [own, host] : tensors)
      if (own.is_same(tensor)) return host;
    return tensors.emplace_back(tensor, tensor_over(view_of(tensor.storage()), tensor)).second;
  }

  Tensor to_device(const Tensor& tensor, Device device) {
    if (!tensor.defined() || tensor.is_cuda()) return tensor;
    for (auto& [own, host] : tensors)
      if (host.is_same(tensor)) return own;
    for (auto& [own, host] : storages)
      if (host.is_alias_of(tensor.storage())) return tensor_over(own, tensor);
    return tensor_over(relabelled(tensor.storage(), device), tensor);
  }

  // A kernel may have resized its output.
  void follow_resizes() {
    for (auto& [own, host] : storages)
      if (own.data() != host.data()) move_onto(own, host);
    for (auto& [own, host] : tensors)
      if (own.sizes() != host.sizes() || own.strides() != host.strides()) shape_like(own, host);
  }
};

// An operator's argument or result, with `change` applied to each tensor in it.
template <class Change>
IValue map_tensors(const IValue& value, Change change) {
  if (value.isTensor()) return change(value.toTensor());
  if (!value.isList()) return value;
  auto list = value.toList().copy();
  for (size_t at = 0; at < list.size(); at++) list.set(at, map_tensors(list.get(at), change));
  return list;
}
}  // namespace fake
