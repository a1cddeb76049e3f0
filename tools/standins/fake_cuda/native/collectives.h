// A collective on device tensors: the group's backend for CUDA, a Gloo, gets their host views.
#pragma once
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "kernels.h"

namespace fake {
// NCCL asks only that their sizes fit, and Gloo that their shapes do.
auto& FLAT = *new Names{
    "c10d::_allgather_base_", "c10d::_reduce_scatter_base_",
    "c10d::allgather_into_tensor_coalesced_", "c10d::reduce_scatter_tensor_coalesced_"};
// To wait for one of these before the next is begun could deadlock.
auto& POINT_TO_POINT = *new Names{"c10d::send", "c10d::recv_", "c10d::recv_any_source_"};

// Gloo's own Work would hand DDP the host views.
struct Finished final : c10d::Work {
  std::vector<Tensor> outputs;

  explicit Finished(std::vector<Tensor> outputs) : outputs(std::move(outputs)) { finish(); }
  std::vector<Tensor> result() override { return outputs; }
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    auto future = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
    future->markCompleted(outputs);
    return future;
  }
};

std::vector<Tensor> tensors_in(const IValue& value) {
  std::vector<Tensor> found;
  map_tensors(value, [&](const Tensor& tensor) { return found.emplace_back(tensor); });
  return found;
}

void run_collective(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  keys = keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, c10::DispatchKey::BackendSelect);
  const auto& schema = op.schema();
  if (!keys.has_backend(c10::BackendComponent::CUDABit) || !schema.argumentIndexWithName("process_group"))
    return op.redispatchBoxed(keys, stack);

  const auto& name = schema.name();
  auto arguments = stack->end() - schema.arguments().size();
  auto argument = [&](const char* formal) -> IValue& {
    return arguments[*schema.argumentIndexWithName(formal)];
  };
  auto group = argument("process_group").toCustomClass<c10d::ProcessGroup>();
  const IValue written = arguments[0];

  bool averages = schema.argumentIndexWithName("reduce_op") &&
                  argument("reduce_op").toCustomClass<c10d::ReduceOp>()->op_ == c10d::ReduceOp::AVG;
  if (averages) argument("reduce_op") = c10::make_intrusive<c10d::ReduceOp>(c10d::ReduceOp::SUM);
  // Gloo leaves partial sums on the ranks that only send, and NCCL leaves their tensors alone.
  bool only_sends = name == "c10d::reduce_" && argument("root_rank").toInt() != group->getRank();

  HostViews views;
  for (auto value = arguments; value < stack->end(); value++)
    *value = map_tensors(*value, [&](const Tensor& tensor) {
      TORCH_CHECK(tensor.is_cuda(), "Tensors must be CUDA and dense");
      Tensor host = views.to_host(tensor);
      return only_sends ? host.clone() : FLAT.count(name) ? host.view(-1) : host;
    });
  auto host_outputs = tensors_in(arguments[0]);
  op.redispatchBoxed(keys, stack);
  if (POINT_TO_POINT.count(name) || schema.returns().empty()) return;

  // Callers count on NCCL's streams to order what follows, so the work must be done by then.
  stack->back().toCustomClass<c10d::Work>()->wait();
  if (name == "c10d::barrier") note_sync("barrier");
  if (averages)
    for (auto& output : host_outputs) output.div_(group->getSize());
  stack->back() = c10::intrusive_ptr<c10d::Work>(c10::make_intrusive<Finished>(tensors_in(written)));
  if (schema.returns().size() == 2) stack->end()[-2] = written;
}

// Every call passes BackendSelect just before its device's own kernel, which so stays in place.
void install_collectives() {
  auto& c10d = kernels_of("c10d", c10::DispatchKey::BackendSelect);
  for (const auto& op : c10::Dispatcher::singleton().getAllOpNames())
    if (op.name.rfind("c10d::", 0) == 0 && op.overload_name.empty())
      c10d.impl(op.name.c_str(), torch::CppFunction::makeFromBoxedFunction<&run_collective>());
}
}  // namespace fake
