// NVML, which is this same library under another name. vLLM asks it for the card before CUDA.
#include "card.h"

#include <stdio.h>

int cudaDriverGetVersion(int *out);

enum { NVML_NOT_SUPPORTED = 3 };

int nvmlInit(void) { return SUCCESS; }
int nvmlInit_v2(void) { return SUCCESS; }
int nvmlInitWithFlags(void) { return SUCCESS; }
int nvmlDeviceGetCount_v2(int *out) { *out = card.count; return SUCCESS; }
int nvmlSystemGetCudaDriverVersion_v2(int *out) { return cudaDriverGetVersion(out); }
int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, void **out) { *out = &card; return SUCCESS; }
int nvmlDeviceGetComputeRunningProcesses(void *device, int *count) { *count = 0; return SUCCESS; }
int nvmlDeviceGetGpuFabricInfoV(void) { return SUCCESS; }
int nvmlDeviceGetNvLinkRemoteDeviceType(void) { return NVML_NOT_SUPPORTED; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(void) { return NVML_NOT_SUPPORTED; }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **out) { *out = &card; return SUCCESS; }

int nvmlDeviceGetName(void *device, char *name, unsigned size) {
    snprintf(name, size, "%s", card.name);
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(void *device, int *major, int *minor) {
    *major = card.major;
    *minor = card.minor;
    return SUCCESS;
}

struct memory_info { unsigned long long total, free, used; };

int nvmlDeviceGetMemoryInfo(void *device, struct memory_info *out) {
    *out = (struct memory_info){card.memory, card.free_memory, card.memory - card.free_memory};
    return SUCCESS;
}
