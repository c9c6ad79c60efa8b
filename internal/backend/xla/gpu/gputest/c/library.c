// A mock of each of the libraries that are loaded before a plugin is used, NVIDIA's and AMD's.
#include <stdlib.h>

size_t cublasLtGetVersion(void) { return 130100; }
size_t cudnnGetVersion(void) { return getenv("MOCK_OLD_CUDNN") ? 90500 : 91900; }

int hipGetDeviceCount(int *count) { *count = atoi(getenv("MOCK_GPUS")); return 0; }
int hipSetDevice(int device) { return 0; }
int hipMemGetInfo(size_t *free, size_t *total) { *free = *total = 24000L << 20; return 0; }
