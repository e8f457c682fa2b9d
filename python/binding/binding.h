/* The Python extension `isokern._native`, on CPython's limited API.
 *
 * Each family's file defines its functions, each with a signature. module.c converts the arguments
 * by that signature, calls the function, and frees what the conversions allocated. Keyword
 * arguments fill a struct of the C API, by the names of its fields.
 */
#ifndef IK_BINDING_H
#define IK_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <isokern/isokern.h>
#include <stdbool.h>

/* A letter for each type, in signatures and in tables of fields:
 *   i, l, u, d  int32_t, int64_t, uint64_t, double
 *   s           const char *, from str, bytes or None
 *   t           const ik_tensor *, from a NumPy array, a torch tensor or None
 *   f           the same, with a contiguous one of any shape taken as a vector
 *   m           the memory of a contiguous NumPy array, or None
 *   p           an address, from an int
 *   O           any object, borrowed
 *   D           ik_device, from its name
 *   A, B, T, H  ik_quantum_angle, ik_gp_bound, ik_quantum_term, ik_gp_hyperparameter, as tuples
 *   R           const ik_ranks *, from (rank, count, all_gather) or None
 *   C, P, M, S  handles of a circuit, a plan, a model and a schema, or None
 * In a signature, `*` before a letter makes it a list, and `v` is whether to check values. */
typedef struct argument {
    union {
        int32_t i;
        int64_t l;
        uint64_t u;
        double d;
        const char *s;
        const ik_tensor *t;
        void *p; /* also a list's items */
    };
    int64_t count; /* of a list */
} argument;

enum { MOST_ARGUMENTS = 11, MOST_TENSORS = 24 };

typedef struct call {
    argument at[MOST_ARGUMENTS];
    PyObject *names, *const *named; /* the keyword arguments */
    ik_tensor *tensors;
    int tensor_count;
    PyObject *first_tensor; /* which decides the device and the stream */
    PyObject *kept;         /* a list of what must live until the call returns */
    PyThreadState *thread;

    bool checks_values;
    ik_exec exec;
    void *host_workspace;
    int64_t bad_index;
    PyObject *gpu_bad_index;
} call;

/* Defines `_native.name`, whose body gets the call `c`. */
#define FUNCTION(name, signature)                                    \
    static PyObject *name(call *c);                                  \
    __attribute__((constructor)) static void register_##name(void) { \
        static function entry = {{#name}, signature, name};          \
        entry.next = functions, functions = &entry;                  \
    }                                                                \
    static PyObject *name(call *c)

typedef struct function {
    PyMethodDef method;
    const char *types;
    PyObject *(*body)(call *c);
    struct function *next;
} function;
extern function *functions;

/* Every function below that returns false or NULL has set a Python exception. */

/* ---- module.c ---- */

/* Raises the class of isokern.errors or of Python that stands for a status. */
bool fail(ik_status status, const char *format, ...);
bool succeeded(ik_status status);
PyObject *none_if(bool ok);

/* Keeps a new reference until the call returns. */
PyObject *keep(call *c, PyObject *object);

/* Evaluates a call of the library with the GIL released, and gives whether it succeeded. */
#define WITHOUT_GIL(c, work) ((c)->thread = PyEval_SaveThread(), resume(c, work))
bool resume(call *c, ik_status status);

/* ---- convert.c ---- */

bool from_python(call *c, char type, PyObject *object, void *to);
bool list_from_python(call *c, char type, PyObject *sequence, void **items, int64_t *count);
PyObject *to_python(char type, const void *from);
PyObject *list_to_python(char type, const void *items, int64_t count);
PyObject *new_handle(char type, void *pointer); /* which frees it in the end */

typedef struct field {
    const char *name;
    char type;
    size_t offset, count_offset; /* only a list has a count */
} field;

/* clang-format off */
#define TYPE_OF(value)                                                                             \
    _Generic(value, int32_t: 'i', int64_t: 'l', uint64_t: 'u', double: 'd', const char *: 's',     \
             const ik_tensor *: 't', const double *: 'm', int64_t *: 'm',                          \
             const volatile int *: 'm', void *: 'p', ik_device: 'D', ik_gp_bound: 'B',             \
             ik_gp_hyperparameter: 'H', const ik_ranks *: 'R', const ik_schema *: 'S')
#define NAMED_FIELD(s, name, path) {name, TYPE_OF(((s *)0)->path), offsetof(s, path), 0}
#define FIELD(s, name) NAMED_FIELD(s, #name, name)
#define LIST(s, name, count) {#name, TYPE_OF(*((s *)0)->name), offsetof(s, name), offsetof(s, count)}
/* clang-format on */

/* A table of fields ends with {0}. */
bool read_keywords(call *c, const field *fields, void *to);
PyObject *fields_to_dict(const field *fields, const void *from);

/* Declares `options`, and fills it from the keyword arguments. */
#define READ_OPTIONS(type, fields)           \
    type options = {sizeof options};         \
    if (!read_keywords(c, fields, &options)) \
    return NULL

/* ---- tensor.c ---- */

bool tensor_from_python(call *c, PyObject *object, bool flatten, const ik_tensor **tensor);

/* Asks for huge pages under a large, dense result on the host, as NumPy does: faulting in small
 * ones can take longer than the work. Accepts NULL. */
void use_huge_pages(const ik_tensor *result);

/* Allocates exec.workspace_bytes, and the status word if asked, on the first tensor's device. */
bool attach_scratch(call *c);

/* The index of the first bad value, for which a GPU is waited for; or None. */
PyObject *bad_index(call *c);

/* Runs a batch operator whose workspace query takes the same arguments. */
#define RUN_BATCH(c, run, query, ...) \
    (succeeded(query(__VA_ARGS__, &(c)->exec.workspace_bytes)) ? LAUNCH(c, run, __VA_ARGS__) : NULL)
#define LAUNCH(c, run, ...) \
    (attach_scratch(c) && WITHOUT_GIL(c, run(&(c)->exec, __VA_ARGS__)) ? bad_index(c) : NULL)

/* The tensor that is argument `index` of the call `c`. */
#define T(index) (c->at[index].t)

#endif
