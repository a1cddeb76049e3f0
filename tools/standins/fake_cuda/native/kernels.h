// Every operator on a device: check its arguments as CUDA would, then run the CPU's kernel.
#pragma once
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include <optional>

#include "memory.h"

#if !TORCH_SINCE(6)
#include <ATen/native/DispatchStub.h>
namespace at::native {
extern DispatchStubImpl _fused_sdp_choice_stub;  // its own header is not shipped
}
#endif

namespace fake {
using Names = const std::set<std::string_view>;
using torch::jit::Stack;

// The host needs their value, or the size of their result.
auto& SYNCING = *new Names{
    "aten::_local_scalar_dense", "aten::equal", "aten::nonzero", "aten::masked_select",
    "aten::_unique2", "aten::unique_dim", "aten::unique_consecutive", "aten::bincount",
    "aten::repeat_interleave"};
// Like the pointwise operators, these take a CPU tensor that has no dimensions.
auto& TAKING_HOST_SCALARS = *new Names{
    "aten::where", "aten::masked_fill_", "aten::fill_", "aten::index_fill_", "aten::floor_divide",
    "aten::_index_put_impl_", "aten::_fused_adam_", "aten::_fused_adamw_", "aten::_fused_sgd_"};
auto& CPU_ONLY = *new Names{
    "aten::histogram", "aten::_histogramdd_bin_edges", "aten::_histogramdd_from_bin_cts",
    "aten::_histogramdd_from_bin_tensors"};

// While it lives, the CPU's kernels draw from the device's generator.
struct DrawingOn {
  static inline std::recursive_mutex mutex;
  std::lock_guard<std::recursive_mutex> lock{mutex};
  at::Generator host = at::detail::getDefaultCPUGenerator(), own;
  Tensor host_state = host.get_state();

  explicit DrawingOn(Device device) : own(generator_of(device.index())) {
    host.set_state(own.get_state());
  }
  ~DrawingOn() {
    own.set_state(host.get_state());
    host.set_state(host_state);
  }
};

// Puts host views in the place of the call's arguments, and returns the one device that they are on.
Device lend_arguments(const c10::OperatorHandle& op, Stack& stack, HostViews& views) {
  const auto& name = op.schema().name();
  const auto& formals = op.schema().arguments();
  bool takes_scalars = op.hasTag(at::Tag::pointwise) || TAKING_HOST_SCALARS.count(name);
  std::optional<Device> device, stray;
  auto meet = [&](Device met) { (met.is_cuda() && (!device || device == met) ? device : stray) = met; };

  auto value = stack.end() - formals.size();
  for (const auto& formal : formals) {
    bool is_written = formal.alias_info() && formal.alias_info()->isWrite();
    bool is_index = formal.name() == "indices" && name.find("index") != std::string::npos;
    if (value->isDevice() && value->toDevice().is_cuda()) {
      meet(require_visible(cuda(value->toDevice().index())));
      *value = Device(c10::kCPU);
    }
    *value = map_tensors(*value, [&](const Tensor& tensor) {
      if (!tensor.defined()) return tensor;
      // To read by a mask, torch has called nonzero on the device already.
      bool writes_by_mask = tensor.scalar_type() == at::kBool && name != "aten::index";
      if (is_index && (tensor.is_cpu() || writes_by_mask)) note_sync("index");
      bool may_be_on_host = is_index || (takes_scalars && !tensor.dim() && !is_written);
      if (!(tensor.is_cpu() && may_be_on_host)) meet(tensor.device());
      return views.to_host(tensor);
    });
    value++;
  }
  TORCH_CHECK(!stray, "Expected all tensors to be on the same device, but found at least two devices, ",
              device.value_or(cuda()), " and ", *stray, "! (in ", name, ")");
  return device.value_or(cuda());
}

void run_on_host(const c10::OperatorHandle& op, Stack* stack) {
  const auto& name = op.schema().name();
  TORCH_CHECK_NOT_IMPLEMENTED(
      !CPU_ONLY.count(name), "Could not run '", name, "' with arguments from the 'CUDA' backend.");
  HostViews views;
  Device device = lend_arguments(op, *stack, views);
  if (SYNCING.count(name)) note_sync(name.c_str());
  {
    std::optional<DrawingOn> drawing;
    if (op.hasTag(at::Tag::nondeterministic_seeded)) drawing.emplace(device);
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  }
  views.follow_resizes();
  for (auto result = stack->end() - op.schema().returns().size(); result < stack->end(); result++)
    *result = map_tensors(*result, [&](const Tensor& tensor) { return views.to_device(tensor, device); });
}

Tensor& copy_(Tensor& to, const Tensor& from, bool non_blocking) {
  if (!non_blocking && to.is_cuda() != from.is_cuda() && to.numel())
    note_sync(to.is_cuda() ? "copy to the device" : "copy to the host");
  HostViews views;
  views.to_host(to).copy_(views.to_host(from));
  return to;
}

// CUDA's counts integers, and the CPU's does not.
Tensor histc(const Tensor& input, int64_t bins, const at::Scalar& min, const at::Scalar& max) {
  HostViews views;
  auto dtype = input.is_floating_point() ? input.scalar_type() : at::kDouble;
  Tensor counts = views.to_host(input).to(dtype).histc(bins, min, max);
  return views.to_device(counts.to(input.scalar_type()), input.device());
}

Tensor& set_storage(Tensor& self, Storage storage, int64_t offset, at::IntArrayRef sizes,
                    at::IntArrayRef strides) {
  auto* impl = self.unsafeGetTensorImpl();
  impl->set_storage_keep_dtype(std::move(storage));
  strides.empty() ? impl->set_sizes_contiguous(sizes) : impl->set_sizes_and_strides(sizes, strides);
  impl->set_storage_offset(offset);
  return self;
}

int64_t choose_plain_attention() { return 0; }

torch::Library& kernels_of(const char* space, c10::DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

void install_kernels() {
  auto on_host = [] { return torch::CppFunction::makeFromBoxedFunction<&run_on_host>(); };
  kernels_of("_", c10::DispatchKey::CUDA).fallback(on_host());

  auto& aten = kernels_of("aten", c10::DispatchKey::CUDA);
  // Their device-neutral kernels would look for cuDNN and the like.
  for (auto name : {"convolution", "convolution_backward", "native_layer_norm", "native_group_norm"})
    aten.impl(name, on_host());
  // FSDP2 counts on CUDA's own kernel, which leaves the outputs' version counters alone.
  aten.impl("split_with_sizes_copy.out", on_host());
  aten.impl("copy_", copy_);
  aten.impl("histc", histc);
  aten.impl("record_stream", [](Tensor&, Stream) {});
  aten.impl("set_.source_Storage_storage_offset", set_storage);
  aten.impl("set_.source_Storage", [](Tensor& self, Storage storage) -> Tensor& {
    int64_t size = storage.nbytes() / self.element_size();
    return set_storage(self, std::move(storage), 0, {size}, {});
  });
  aten.impl("set_.source_Tensor", [](Tensor& self, const Tensor& like) -> Tensor& {
    return set_storage(self, like.storage(), like.storage_offset(), like.sizes(), like.strides());
  });
#if !TORCH_SINCE(5)  // later releases ask the hooks
  aten.impl("is_pinned", [](const Tensor& self, std::optional<Device>) {
    return PinnedAllocator::holds(self.storage().data());
  });
  aten.impl("_pin_memory", [](const Tensor& self, std::optional<Device>) {
    Storage pinned(Storage::use_byte_size_t(), self.storage().nbytes(), pinned_allocator);
    return tensor_over(pinned, self).copy_(self);
  });
#endif
#if !TORCH_SINCE(6)  // later releases do so by themselves
  at::native::_fused_sdp_choice_stub.cuda_dispatch_ptr = (void*)choose_plain_attention;
#endif
}
}  // namespace fake
