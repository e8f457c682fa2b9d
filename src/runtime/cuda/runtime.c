/* The GPU runtime over CUDA. Context switches and pointer queries go to the driver itself,
 * because the runtime's cudaSetDevice would create a context on the device it goes back to. */
#include "runtime/cuda/check.h"
#include "runtime/gpu.h"
#include "runtime/threads.h"

#include <cuda.h>
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

enum { MAX_GPUS = 64, OLDEST_CAPABILITY = 75 };

static const char driver_library[] = "libcuda.so.1";

static struct {
    __typeof__(cuCtxGetCurrent) *get_context;
    __typeof__(cuCtxSetCurrent) *set_context;
    __typeof__(cuCtxGetDevice) *context_device;
    CUresult (*set_words)(CUdeviceptr, unsigned, size_t, CUstream);
} driver;

static pthread_once_t discover_once = PTHREAD_ONCE_INIT;
static int gpu_count;
static bool gpu_present, discovered_in_parent;
static char absence_reason[256];
static ik_gpu_properties gpus[MAX_GPUS];

ik_status ik_cuda_status(cudaError_t error, const char *doing) {
    if (error == cudaSuccess)
        return IK_OK;
    cudaGetLastError(); /* or the next launch would report it again */
    if (error == cudaErrorNoKernelImageForDevice)
        return IK_FAIL(IK_ERR_DEVICE,
                       "this build (%s) has no code for the GPU: rebuild with its architecture in "
                       "ISOKERN_CUDA_ARCHS",
                       IK_CUDA_TEXT);
    return IK_FAIL(error == cudaErrorMemoryAllocation ? IK_ERR_MEMORY : IK_ERR_DEVICE,
                   "CUDA failed while %s: %s", doing, cudaGetErrorString(error));
}

static void explain_absence(cudaError_t error) {
    int version = 0;
    cudaDriverGetVersion(&version);
    gpu_present = error != cudaErrorNoDevice && ik_machine_has_gpu();
    char *text = absence_reason;
    if (error == cudaErrorNoDevice || !gpu_present)
        snprintf(text, sizeof absence_reason, "no NVIDIA GPU is visible");
    else if (version == 0)
        snprintf(text, sizeof absence_reason, "%s cannot be loaded; install the NVIDIA driver",
                 driver_library);
    else if (error == cudaErrorInsufficientDriver)
        snprintf(text, sizeof absence_reason,
                 "the NVIDIA driver supports CUDA %d.%d and this build needs %d.0; update the "
                 "driver, or build isokern with an older toolkit",
                 version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
    else if (ik_is_forked_child())
        discovered_in_parent = true;
    else
        snprintf(text, sizeof absence_reason, "CUDA does not start (%s); check nvidia-smi",
                 cudaGetErrorString(error));
}

static cudaError_t read_properties(int index, ik_gpu_properties *gpu) {
    struct cudaDeviceProp card;
    cudaError_t error = cudaGetDeviceProperties(&card, index);
    if (error != cudaSuccess)
        return error;
    snprintf(gpu->name, sizeof gpu->name, "%.127s", card.name);
    gpu->memory_bytes = (int64_t)card.totalGlobalMem;
    gpu->multiprocessors = card.multiProcessorCount;
    gpu->compute_capability = card.major * 10 + card.minor;
    gpu->max_shared_bytes = (int)card.sharedMemPerBlockOptin;
    return cudaDeviceGetAttribute(&gpu->float64_slowdown,
                                  cudaDevAttrSingleToDoublePrecisionPerfRatio, index);
}

static bool load_driver(void) {
    void *library = dlopen(driver_library, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return false;
    *(void **)&driver.get_context = dlsym(library, "cuCtxGetCurrent");
    *(void **)&driver.set_context = dlsym(library, "cuCtxSetCurrent");
    *(void **)&driver.context_device = dlsym(library, "cuCtxGetDevice");
    *(void **)&driver.set_words = dlsym(library, "cuMemsetD32Async");
    return driver.get_context && driver.set_context && driver.context_device && driver.set_words;
}

static void lose_gpus_in_child(void) {
    discovered_in_parent = gpu_count > 0;
    gpu_count = 0;
}

static void discover(void) {
    int found = 0;
    cudaError_t error = cudaGetDeviceCount(&found);
    found = found < MAX_GPUS ? found : MAX_GPUS;
    for (int index = 0; error == cudaSuccess && index < found; index++)
        error = read_properties(index, &gpus[index]);
    if (error == cudaSuccess && !load_driver())
        error = cudaErrorSharedObjectSymbolNotFound;
    if (error != cudaSuccess) {
        explain_absence(error);
        cudaGetLastError();
        return;
    }
    int newest = 0;
    for (int index = 0; index < found; index++)
        if (gpus[index].compute_capability > newest)
            newest = gpus[index].compute_capability;
    if (newest < OLDEST_CAPABILITY) {
        gpu_present = true;
        snprintf(absence_reason, sizeof absence_reason,
                 "the GPU has compute capability %d.%d, and isokern needs 7.5 or later",
                 newest / 10, newest % 10);
        return;
    }
    gpu_count = found;
    pthread_atfork(NULL, NULL, lose_gpus_in_child);
}

static int count(void) {
    pthread_once(&discover_once, discover);
    return gpu_count;
}

static const char *absence(bool *present) {
    count();
    *present = gpu_present || discovered_in_parent;
    return discovered_in_parent
               ? "CUDA cannot be used after a fork; start the process with the 'spawn' method"
               : absence_reason;
}

static const ik_gpu_properties *properties(int index) {
    return &gpus[index];
}

static int read_load_count(struct dl_phdr_info *info, size_t size, void *loads) {
    (void)size;
    *(unsigned long long *)loads = info->dlpi_adds;
    return 1;
}

typedef __typeof__(cuPointerGetAttributes) *pointer_query;

/* NULL until someone has loaded the driver, since no GPU memory can exist before that. Looking
 * for it searches the disk, so look again only after the process has loaded another library. */
static pointer_query find_pointer_query(void) {
    static _Atomic pointer_query found;
    static atomic_ullong loads_at_last_look;
    if (found)
        return found;
    unsigned long long loads = 0;
    dl_iterate_phdr(read_load_count, &loads);
    if (loads != loads_at_last_look) {
        void *library = dlopen(driver_library, RTLD_NOW | RTLD_NOLOAD);
        if (library)
            found = (pointer_query)dlsym(library, "cuPointerGetAttributes");
        loads_at_last_look = loads;
    }
    return found;
}

static int owner(const void *pointer) {
    /* A child may have been forked while another thread held the loader's lock. */
    pointer_query query = ik_is_forked_child() && gpu_count == 0 ? NULL : find_pointer_query();
    CUpointer_attribute wanted[] = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                    CU_POINTER_ATTRIBUTE_IS_MANAGED,
                                    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    unsigned memory_type = 0, managed = 0;
    int index = 0;
    void *answers[] = {&memory_type, &managed, &index};
    if (!query || query(3, wanted, answers, (CUdeviceptr)pointer) != CUDA_SUCCESS)
        return IK_OWNER_HOST;
    if (managed)
        return IK_OWNER_ANY;
    return memory_type == CU_MEMORYTYPE_DEVICE ? index : IK_OWNER_HOST;
}

static ik_status enter(int index, ik_device_guard *guard) {
    CUcontext current = NULL;
    CUdevice device = -1;
    if (driver.get_context(&current) != CUDA_SUCCESS)
        return IK_FAIL(IK_ERR_DEVICE, "CUDA failed while reading the current device");
    guard->previous = current;
    guard->switched = !current || driver.context_device(&device) != CUDA_SUCCESS || device != index;
    return guard->switched ? ik_cuda_status(cudaSetDevice(index), "selecting the device") : IK_OK;
}

static void leave(const ik_device_guard *guard) {
    if (guard->switched)
        driver.set_context(guard->previous);
}

static ik_status allocate(size_t bytes, void **pointer) {
    return ik_cuda_status(cudaMalloc(pointer, bytes), "allocating");
}

/* Clean-up has no one to report to; a sticky error shows at the next call. */
static void release(void *pointer) {
    if (cudaFree(pointer) != cudaSuccess)
        cudaGetLastError();
}

static ik_status create_stream(void **stream) {
    return ik_cuda_status(cudaStreamCreateWithFlags((cudaStream_t *)stream, cudaStreamNonBlocking),
                          "creating a stream");
}

static void destroy_stream(void *stream) {
    if (cudaStreamDestroy(stream) != cudaSuccess)
        cudaGetLastError();
}

static ik_status wait_for(void *stream) {
    return ik_cuda_status(cudaStreamSynchronize(stream), "running queued work");
}

static ik_status copy(void *stream, void *to, const void *from, size_t bytes, ik_direction way) {
    IK_TRY(ik_cuda_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copying"));
    return way == IK_WITHIN_DEVICE ? IK_OK : wait_for(stream);
}

/* Two memsets, which a graph can capture, unlike a copy from the host's stack. */
static ik_status store(void *stream, int64_t *word, int64_t value) {
    CUdeviceptr address = (CUdeviceptr)word;
    if (driver.set_words(address, (unsigned)value, 1, stream) != CUDA_SUCCESS ||
        driver.set_words(address + 4, (unsigned)((uint64_t)value >> 32), 1, stream) != CUDA_SUCCESS)
        return IK_FAIL(IK_ERR_DEVICE, "CUDA failed while clearing the status word");
    return IK_OK;
}

const ik_gpu_runtime ik_gpu = {
    .count = count,
    .absence = absence,
    .properties = properties,
    .owner = owner,
    .enter = enter,
    .leave = leave,
    .allocate = allocate,
    .release = release,
    .create_stream = create_stream,
    .destroy_stream = destroy_stream,
    .copy = copy,
    .store = store,
};

const char *ik_cuda_build(void) {
    return IK_CUDA_TEXT;
}
