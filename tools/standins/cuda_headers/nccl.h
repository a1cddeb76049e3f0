// Enough of NCCL to compile BytePS. With one process a worker it runs no NCCL collective,
// so each of them aborts rather than pretend.
#pragma once
#include <cstdlib>

#include "cuda_runtime.h"

using ncclResult_t = int;
using ncclComm_t = void*;
struct ncclUniqueId { char internal[128]; };
enum { ncclSuccess = 0 };
enum ncclRedOp_t { ncclSum };
enum ncclDataType_t { ncclInt8, ncclUint8, ncclInt32, ncclUint64, ncclFloat16, ncclFloat32, ncclFloat64 };

SUCCEEDS(ncclCommInitRank)
SUCCEEDS(ncclGetUniqueId)
SUCCEEDS(ncclGroupEnd)
SUCCEEDS(ncclGroupStart)

#define ABORTS(name) \
  template <typename... Ignored> int name(Ignored...) { std::abort(); }
ABORTS(ncclAllGather)
ABORTS(ncclBroadcast)
ABORTS(ncclReduce)
ABORTS(ncclReduceScatter)

inline const char* ncclGetErrorString(ncclResult_t) { return "NCCL stand-in"; }
