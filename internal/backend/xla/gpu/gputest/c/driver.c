// A mock of NVIDIA's driver. The environment describes its GPUs, which run nothing.
#include <stdlib.h>

static long setting(const char *name, long usual) {
  const char *text = getenv(name);
  return text ? atol(text) : usual;
}

static long current = -1;

int cuDriverGetVersion(int *version) { *version = setting("MOCK_CUDA_VERSION", 13000); return 0; }
int cuInit(unsigned flags) { return setting("MOCK_INIT_STATUS", 0); }
int cuDeviceGetCount(int *count) { *count = setting("MOCK_GPUS", 0); return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDevicePrimaryCtxRetain(long *context, int device) { *context = 100 + device; return 0; }
int cuCtxPushCurrent_v2(long context) { current = context - 100; return 0; }
int cuCtxPopCurrent_v2(long *context) { current = -1; return 0; }

// Each card has 24,000 MiB, and the last may be partly in use.
int cuMemGetInfo_v2(size_t *free, size_t *total) {
  const int noContext = 201, idle = 23600;
  *total = 24000L << 20;
  *free = (current == setting("MOCK_GPUS", 0) - 1 ? setting("MOCK_FREE_MIB", idle) : idle) << 20;
  return current < 0 ? noContext : 0;
}

// cuDNN loads each kernel that it has compiled, for each GPU, and starts only if all these functions exist.
#define SUCCEEDS(name) int name() { return 0; }
SUCCEEDS(cuLibraryLoadData) SUCCEEDS(cuLibraryLoadFromFile) SUCCEEDS(cuLibraryGetKernel) SUCCEEDS(cuLibraryUnload)
SUCCEEDS(cuKernelGetAttribute) SUCCEEDS(cuKernelSetAttribute)
#define FAILS(name) int name() { return 801; }
FAILS(cuCtxGetCurrent) FAILS(cuCtxGetLimit) FAILS(cuCtxPopCurrent) FAILS(cuCtxPushCurrent) FAILS(cuStreamGetCtx)
FAILS(cuGetErrorName) FAILS(cuGetErrorString) FAILS(cuOccupancyMaxPotentialClusterSize)
FAILS(cuLaunchKernel) FAILS(cuLaunchKernelEx) FAILS(cuLaunchCooperativeKernel)
FAILS(cuGetExportTable) FAILS(cuLinkCreate) FAILS(cuLinkAddData) FAILS(cuLinkComplete) FAILS(cuLinkDestroy)
