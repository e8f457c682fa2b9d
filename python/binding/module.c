/* The module's entry point, its one calling convention, and its errors. */
#include "binding.h"

function *functions;
static PyObject *input_error, *device_error;

bool fail(ik_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    PyErr_FormatV(status == IK_ERR_DEVICE        ? device_error
                  : status == IK_ERR_MEMORY      ? PyExc_MemoryError
                  : status == IK_ERR_SYSTEM      ? PyExc_OSError
                  : status == IK_ERR_INTERRUPTED ? PyExc_KeyboardInterrupt
                                                 : input_error,
                  format, arguments);
    va_end(arguments);
    return false;
}

bool succeeded(ik_status status) {
    return status == IK_OK || fail(status, "%s", ik_last_error());
}

bool resume(call *c, ik_status status) {
    PyEval_RestoreThread(c->thread);
    return succeeded(status);
}

/* Py_RETURN_NONE from the headers of 3.12 takes no reference, which older versions need. */
PyObject *none_if(bool ok) {
    return ok ? Py_NewRef(Py_None) : NULL;
}

PyObject *keep(call *c, PyObject *object) {
    bool is_kept =
        object && (c->kept || (c->kept = PyList_New(0))) && PyList_Append(c->kept, object) == 0;
    Py_XDECREF(object);
    return is_kept ? object : NULL;
}

static bool read_arguments(call *c, const function *f, PyObject *const *given, Py_ssize_t count) {
    const char *type = f->types;
    Py_ssize_t i = 0;
    for (bool ok = true; *type && i < count; type++, i++) {
        if (*type == 'v')
            c->checks_values = PyObject_IsTrue(given[i]) == 1;
        else if (*type == '*')
            ok = list_from_python(c, *++type, given[i], &c->at[i].p, &c->at[i].count);
        else
            ok = from_python(c, *type, given[i], &c->at[i]);
        if (!ok)
            return false;
    }
    if (*type || i < count)
        PyErr_Format(PyExc_TypeError, "%s has the signature '%s'", f->method.ml_name, f->types);
    return !PyErr_Occurred();
}

static PyObject *dispatch(PyObject *self, PyObject *const *given, Py_ssize_t count,
                          PyObject *names) {
    const function *f = PyCapsule_GetPointer(self, NULL);
    ik_tensor tensors[MOST_TENSORS];
    call c = {.names = names, .named = given + count, .tensors = tensors};
    c.exec.size = sizeof c.exec;
    c.bad_index = IK_NO_BAD_INDEX;
    PyObject *result = read_arguments(&c, f, given, count) ? f->body(&c) : NULL;
    free(c.host_workspace);
    Py_XDECREF(c.kept);
    return result;
}

static bool add_function(PyObject *module, function *f) {
    f->method.ml_meth = (PyCFunction)(void (*)(void))dispatch;
    f->method.ml_flags = METH_FASTCALL | METH_KEYWORDS;
    PyObject *self = PyCapsule_New(f, NULL, NULL);
    PyObject *callable = self ? PyCFunction_New(&f->method, self) : NULL;
    bool ok = PyModule_AddObjectRef(module, f->method.ml_name, callable) == 0;
    Py_XDECREF(self);
    Py_XDECREF(callable);
    return ok;
}

/* clang-format off */
#define CONSTANT(name) {#name, IK_##name}
static const struct { const char *name; long value; } constants[] = {
    CONSTANT(MAX_DIMS), CONSTANT(RANDOM_MAX_N), CONSTANT(ATTENTION_END_TOKENS),
    CONSTANT(HMM_MAX_STATES), CONSTANT(HMM_MAX_WINDOW),
    CONSTANT(MVN_MAX_DIMENSION), CONSTANT(MVN_COVARIANCE), CONSTANT(MVN_PRECISION),
    CONSTANT(MVN_COVARIANCE_LOWER), CONSTANT(MVN_PRECISION_UPPER),
    CONSTANT(QUANTUM_CONSTANT), CONSTANT(QUANTUM_INPUT), CONSTANT(QUANTUM_WEIGHT),
    CONSTANT(QUANTUM_NORMALIZE), CONSTANT(QUANTUM_CHECK_NORM), CONSTANT(QUANTUM_ANY_NORM),
    CONSTANT(QUANTUM_MAX_ORDER),
    CONSTANT(CELL_NUMBER), CONSTANT(CELL_DATE), CONSTANT(CELL_TIME), CONSTANT(INFER_MERGE_CASE),
    CONSTANT(INFER_CATEGORY), CONSTANT(DECIMAL_POINT), CONSTANT(DECIMAL_UNKNOWN),
    CONSTANT(READING_UNIT_NEEDED), CONSTANT(NAME_AMBIGUOUS)};
/* clang-format on */

PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1};
    PyObject *errors = PyImport_ImportModule("isokern.errors"), *module = NULL;
    bool ok = errors && (input_error = PyObject_GetAttrString(errors, "InputError")) &&
              (device_error = PyObject_GetAttrString(errors, "DeviceError")) &&
              (module = PyModule_Create(&definition)) &&
              PyModule_AddStringConstant(module, "VERSION", ik_version()) == 0;
    for (function *f = functions; ok && f; f = f->next)
        ok = add_function(module, f);
    for (size_t i = 0; ok && i < sizeof constants / sizeof *constants; i++)
        ok = PyModule_AddIntConstant(module, constants[i].name, constants[i].value) == 0;
    Py_XDECREF(errors);
    if (!ok)
        Py_CLEAR(module);
    return module;
}
