// CUDA devices for a CPU build of torch. Their memory is the host's, and their kernels the CPU's.
// The parts are headers, since each source file would parse torch's own headers again.
#include <torch/version.h>

#define TORCH_SINCE(minor) (TORCH_VERSION_MINOR >= minor)

#include "collectives.h"
#include "devices.h"
#include "hooks.h"
#include "kernels.h"
#include "memory.h"

// What fake_cuda/backend.py calls.
extern "C" {
void start() {
  fake::install_hooks();
  fake::install_kernels();
  fake::install_collectives();
}
int device_count() { return fake::device_count(); }
int current_device() { return fake::current; }
void set_device(int index) { fake::current = index; }
void hear_syncs(void (*listener)(const char*)) { fake::sync_listener = listener; }
int64_t allocated_bytes(int index) { return fake::usage[index].now; }
int64_t peak_bytes(int index) { return fake::usage[index].peak; }
void reset_peak(int index) { fake::usage[index].peak = fake::usage[index].now.load(); }
}

TORCH_LIBRARY(fake_cuda, m) {
  m.def("resize_storage", fake::resize_storage);
  m.def("rng_state", [](int64_t index) { return fake::generator_of(index).get_state(); });
  m.def("set_rng_state", [](int64_t index, const at::Tensor& state) {
    fake::generator_of(index).set_state(state);
  });
}
