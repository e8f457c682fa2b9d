/* NumPy arrays and torch tensors as ik_tensor, with no copy, and scratch memory beside them.
 *
 * Both are read through published C structs, so neither library's headers are needed: NumPy's
 * `__array_struct__`, and DLPack 1's `__dlpack_c_exchange_api__`, which also gives the stream.
 */
#include "binding.h"

#include <sys/mman.h>

typedef struct array_interface {
    int two, ndim;
    char kind;
    int item_bytes, flags;
    int64_t *shape, *byte_strides;
    void *data;
} array_interface;

typedef struct dl_tensor {
    char *data;
    int32_t device_type, device_index, ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_exchange {
    uint32_t major, minor;
    void *unused[4];
    int (*view)(void *object, dl_tensor *tensor);
    int (*current_stream)(int32_t device_type, int32_t device_index, void **stream);
} dl_exchange;

enum { DL_CPU = 1, DL_CUDA = 2, DL_PINNED = 3, NATIVE_BYTE_ORDER = 0x200 };
enum { HUGE_PAGES_FROM_BYTES = 1 << 22 };

/* `name` holds `text` as a str, which is made on first use. */
static PyObject *attribute(PyObject *object, const char *text, PyObject **name) {
    return *name || (*name = PyUnicode_InternFromString(text)) ? PyObject_GetAttr(object, *name)
                                                               : NULL;
}

/* The exchange table of the object's class, or NULL if it has none. */
static const dl_exchange *exchange_of(PyObject *object) {
    static PyObject *known_class, *name;
    static const dl_exchange *known;
    if (known_class && PyObject_TypeCheck(object, (PyTypeObject *)known_class))
        return known;
    PyObject *class = (PyObject *)Py_TYPE(object);
    PyObject *capsule = attribute(class, "__dlpack_c_exchange_api__", &name);
    const dl_exchange *found = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : 0;
    Py_XDECREF(capsule);
    PyErr_Clear();
    if (!found || found->major != 1 || !found->view)
        return NULL;
    Py_XDECREF(known_class);
    known_class = Py_NewRef(class);
    return known = found;
}

/* In the order of ik_dtype. A kind is NumPy's letter, or 'B' for bfloat16. */
static const char dtype_kinds[] = "fffBiuiiuiu", dtype_sizes[] = {4, 8, 2, 2, 1, 1, 2, 4, 4, 8, 8};

static int dtype_of(char kind, int bytes) {
    for (int dtype = 0; dtype <= IK_UINT64; dtype++)
        if (dtype_kinds[dtype] == kind && dtype_sizes[dtype] == bytes)
            return dtype;
    return -1;
}

static bool refuse(call *c, ik_status status, const char *format, PyObject *object,
                   const char *name) {
    PyObject *value = keep(c, PyObject_GetAttrString(object, name));
    return value && fail(status, format, value);
}

/* The strides are given in units of 1 / `step` elements. */
static bool set_shape(ik_tensor *tensor, int ndim, const int64_t *shape, const int64_t *strides,
                      int step, bool flatten) {
    int64_t count = 1;
    bool is_contiguous = true;
    for (int axis = ndim; flatten && axis-- > 0; count *= shape[axis])
        is_contiguous &= shape[axis] == 1 || strides[axis] == count * step;
    if (flatten && (is_contiguous || count == 0)) {
        *tensor = ik_vector(tensor->data, tensor->device, tensor->dtype, count);
        return true;
    }
    if (ndim > IK_MAX_DIMS)
        return fail(IK_ERR_SHAPE, "an array has %d dimensions, and the limit is %d", ndim,
                    IK_MAX_DIMS);
    tensor->ndim = ndim;
    for (int axis = 0; axis < ndim; axis++) {
        tensor->shape[axis] = shape[axis];
        tensor->strides[axis] = step == 1 ? strides[axis] : strides[axis] / step;
    }
    return true;
}

static bool refuse_dtype(call *c, PyObject *object) {
    return refuse(c, IK_ERR_DTYPE, "the dtype %S is not supported", object, "dtype");
}

static bool from_torch(call *c, const dl_exchange *exchange, PyObject *object, bool flatten,
                       ik_tensor *tensor) {
    dl_tensor view = {0};
    if (exchange->view(object, &view) != 0) {
        PyErr_Clear();
        if (keep(c, PyObject_GetAttrString(object, "is_meta")) != Py_True)
            return fail(IK_ERR_ARGUMENT, "a tensor has no dense memory: it is sparse or traced");
        view.device_type = 0;
    }
    *tensor = (ik_tensor){.data = view.data ? view.data + view.byte_offset : NULL};
    if (view.device_type == DL_CUDA) {
        tensor->device = (ik_device){IK_DEVICE_CUDA, view.device_index};
        if (tensor == c->tensors &&
            exchange->current_stream(DL_CUDA, view.device_index, &c->exec.stream) != 0)
            return false;
    } else if (view.device_type != DL_CPU && view.device_type != DL_PINNED) {
        return refuse(c, IK_ERR_DEVICE, "a tensor is on %S; isokern runs on cpu and cuda devices",
                      object, "device");
    }
    tensor->dtype = view.code < 5 ? dtype_of("iuf?B"[view.code], view.bits / 8) : -1;
    return tensor->dtype < 0 ? refuse_dtype(c, object)
                             : set_shape(tensor, view.ndim, view.shape, view.strides, 1, flatten);
}

static bool from_numpy(call *c, PyObject *object, bool flatten, ik_tensor *tensor) {
    static PyObject *name;
    PyObject *capsule = keep(c, attribute(object, "__array_struct__", &name));
    const array_interface *array = capsule ? PyCapsule_GetPointer(capsule, NULL) : NULL;
    if (!array)
        return fail(IK_ERR_ARGUMENT,
                    "%R is neither a NumPy array nor a tensor of PyTorch 2.10 or later",
                    Py_TYPE(object));
    *tensor = (ik_tensor){array->data, .dtype = dtype_of(array->kind, array->item_bytes)};
    if (tensor->dtype < 0 || !(array->flags & NATIVE_BYTE_ORDER))
        return refuse_dtype(c, object);
    return set_shape(tensor, array->ndim, array->shape, array->byte_strides, array->item_bytes,
                     flatten);
}

bool tensor_from_python(call *c, PyObject *object, bool flatten, const ik_tensor **result) {
    ik_tensor *tensor = &c->tensors[c->tensor_count++];
    *result = tensor;
    if (!c->first_tensor)
        c->first_tensor = object;
    const dl_exchange *exchange = exchange_of(object);
    return exchange ? from_torch(c, exchange, object, flatten, tensor)
                    : from_numpy(c, object, flatten, tensor);
}

static void advise_huge_pages(char *start, size_t bytes) {
    if (bytes < HUGE_PAGES_FROM_BYTES)
        return;
    size_t skipped = -(uintptr_t)start % getpagesize();
    madvise(start + skipped, bytes - skipped, MADV_HUGEPAGE);
}

void use_huge_pages(const ik_tensor *result) {
    size_t bytes = result && result->device.type == IK_DEVICE_CPU ? dtype_sizes[result->dtype] : 0;
    for (int axis = 0; bytes && axis < result->ndim; axis++)
        bytes *= result->strides[axis] > 0 ? result->shape[axis] : 0;
    advise_huge_pages(bytes ? result->data : NULL, bytes);
}

/* GPU memory comes from torch, whose allocator knows of streams and of graph capture. */
static bool attach_gpu_scratch(call *c) {
    static PyObject *allocate;
    const ik_tensor *workspace = NULL, *word = NULL;
    if (!allocate) {
        PyObject *module = keep(c, PyImport_ImportModule("isokern._tensors"));
        if (!module || !(allocate = PyObject_GetAttrString(module, "gpu_scratch")))
            return false;
    }
    PyObject *pair =
        keep(c, PyObject_CallFunction(allocate, "Oni", c->first_tensor,
                                      (Py_ssize_t)c->exec.workspace_bytes, c->checks_values));
    if (!pair || !from_python(c, 't', PyTuple_GetItem(pair, 0), &workspace) ||
        !from_python(c, 't', PyTuple_GetItem(pair, 1), &word))
        return false;
    c->exec.workspace = workspace ? workspace->data : NULL;
    c->exec.bad_index = word ? word->data : NULL;
    c->gpu_bad_index = word ? PyTuple_GetItem(pair, 1) : NULL;
    return true;
}

bool attach_scratch(call *c) {
    ik_exec *exec = &c->exec;
    size_t bytes = exec->workspace_bytes;
    if (c->first_tensor && c->tensors[0].device.type == IK_DEVICE_CUDA)
        return !(bytes || c->checks_values) || attach_gpu_scratch(c);
    exec->bad_index = c->checks_values ? &c->bad_index : NULL;
    if (bytes && !(exec->workspace = c->host_workspace = malloc(bytes)))
        return fail(IK_ERR_MEMORY, "there is no memory for a workspace of %zu bytes", bytes);
    advise_huge_pages(exec->workspace, bytes);
    return true;
}

PyObject *bad_index(call *c) {
    if (c->gpu_bad_index) {
        PyObject *word = keep(c, PyNumber_Long(c->gpu_bad_index));
        if (!word || !from_python(c, 'l', word, &c->bad_index))
            return NULL;
    }
    return c->bad_index == IK_NO_BAD_INDEX ? none_if(true) : PyLong_FromLongLong(c->bad_index);
}
