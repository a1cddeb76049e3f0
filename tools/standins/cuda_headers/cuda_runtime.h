// Enough of the CUDA runtime to compile BytePS with no GPU.
// Device memory is host memory, and all work is done by the time a call returns.
#pragma once
#include <cstring>

using cudaError_t = int;
using cudaStream_t = void*;
using cudaEvent_t = void*;
enum { cudaSuccess = 0, cudaErrorCudartUnloading, cudaErrorNotReady };
enum { cudaEventBlockingSync, cudaEventDisableTiming, cudaStreamNonBlocking };
enum { cudaHostRegisterDefault, cudaHostRegisterMapped };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost, cudaMemcpyHostToDevice };

#define SUCCEEDS(name) \
  template <typename... Ignored> int name(Ignored...) { return 0; }
SUCCEEDS(cudaDeviceGetStreamPriorityRange)
SUCCEEDS(cudaEventCreateWithFlags)
SUCCEEDS(cudaEventDestroy)
SUCCEEDS(cudaEventRecord)
SUCCEEDS(cudaEventSynchronize)
SUCCEEDS(cudaHostRegister)
SUCCEEDS(cudaHostUnregister)
SUCCEEDS(cudaSetDevice)
SUCCEEDS(cudaStreamCreateWithFlags)
SUCCEEDS(cudaStreamCreateWithPriority)
SUCCEEDS(cudaStreamDestroy)
SUCCEEDS(cudaStreamSynchronize)

inline const char* cudaGetErrorString(cudaError_t) { return "CUDA stand-in"; }

inline cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned) {
  *device = host;
  return cudaSuccess;
}

inline cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, int) {
  std::memmove(to, from, bytes);
  return cudaSuccess;
}

inline cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, int kind, cudaStream_t) {
  return cudaMemcpy(to, from, bytes, kind);
}
