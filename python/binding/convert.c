/* Python objects to and from C values, lists and structs. binding.h explains the types' letters. */
#include "binding.h"

#define PYBUF_WRITE 0x200 /* which the limited API names from 3.11 on */

static const char *handle_name(char type) {
    return type == 'C' ? "circuit" : type == 'P' ? "plan" : type == 'M' ? "model" : "schema";
}

/* Nothing is freed while Python exits: a forked child must leave its parent's GPU memory alone. */
static void free_handle(PyObject *handle) {
    const char *name = PyCapsule_GetName(handle);
    void *pointer = PyCapsule_GetPointer(handle, name);
    if (!Py_IsInitialized())
        return;
    PyThreadState *thread = PyEval_SaveThread();
    name[0] == 'c'   ? ik_quantum_circuit_destroy(pointer)
    : name[0] == 'p' ? ik_quantum_plan_destroy(pointer)
    : name[0] == 'm' ? ik_gp_free(pointer)
                     : ik_schema_free(pointer);
    PyEval_RestoreThread(thread);
}

PyObject *new_handle(char type, void *pointer) {
    return PyCapsule_New(pointer, handle_name(type), free_handle);
}

static void *allocate(call *c, size_t bytes) {
    PyObject *memory = keep(c, PyBytes_FromStringAndSize(NULL, (Py_ssize_t)bytes + 1));
    return memory ? PyBytes_AsString(memory) : NULL;
}

static bool text_from_python(PyObject *object, const char **text) {
    Py_ssize_t length = 0;
    if (PyUnicode_Check(object))
        *text = PyUnicode_AsUTF8AndSize(object, &length);
    else if (PyBytes_AsStringAndSize(object, (char **)text, &length) != 0)
        return false;
    return *text && (strlen(*text) == (size_t)length ||
                     fail(IK_ERR_ARGUMENT, "%R has a NUL character", object));
}

/* `user` is the ik_ranks' tuple, whose function returns whether it failed. */
static int all_gather(void *user, void *buffer, const int64_t *offsets) {
    PyGILState_STATE state = PyGILState_Ensure();
    long count = PyLong_AsLong(PyTuple_GetItem(user, 1));
    PyObject *failed =
        PyObject_CallFunction(PyTuple_GetItem(user, 2), "NN",
                              PyMemoryView_FromMemory(buffer, offsets[count], PYBUF_WRITE),
                              list_to_python('l', offsets, count + 1));
    int result = failed != Py_False;
    Py_XDECREF(failed);
    PyErr_Clear();
    PyGILState_Release(state);
    return result;
}

bool from_python(call *c, char type, PyObject *object, void *to) {
    if (object == Py_None && strchr("stfmRCPMS", type)) {
        *(void **)to = NULL;
        return true;
    }
    int overflow = 0;
    const ik_tensor *array = NULL;
    const char *name = NULL;
    switch (type) {
    case 'i':
    case 'l': {
        int64_t value = PyLong_AsLongLongAndOverflow(object, &overflow);
        if (overflow || (type == 'i' && value != (int32_t)value))
            return fail(IK_ERR_ARGUMENT, "%R is out of range", object);
        type == 'i' ? (*(int32_t *)to = (int32_t)value) : (*(int64_t *)to = value);
        break;
    }
    case 'u':
    case 'p':
        *(uint64_t *)to = PyLong_AsUnsignedLongLong(object);
        break;
    case 'd':
        *(double *)to = PyFloat_AsDouble(object);
        break;
    case 's':
        return text_from_python(object, to);
    case 't':
    case 'f':
        return tensor_from_python(c, object, type == 'f', to);
    case 'm':
        if (tensor_from_python(c, object, true, &array))
            *(void **)to = array->data;
        break;
    case 'O':
        *(PyObject **)to = object;
        break;
    case 'D':
        return text_from_python(object, &name) && WITHOUT_GIL(c, ik_device_parse(name, to));
    case 'A': {
        ik_quantum_angle *angle = to;
        return PyArg_ParseTuple(object, "iid", &angle->source, &angle->index, &angle->value);
    }
    case 'B': {
        ik_gp_bound *bound = to;
        return PyArg_ParseTuple(object, "ydd", &bound->name, &bound->lower, &bound->upper);
    }
    case 'T': {
        ik_quantum_term *term = to;
        return PyArg_ParseTuple(object, "ds", &term->coefficient, &term->word);
    }
    case 'R': {
        ik_ranks *ranks = *(ik_ranks **)to = allocate(c, sizeof *ranks);
        if (ranks)
            *ranks = (ik_ranks){.size = sizeof *ranks, .all_gather = all_gather, .user = object};
        return ranks && PyArg_ParseTuple(object, "iiO", &ranks->rank, &ranks->count, &object);
    }
    default:
        *(void **)to = PyCapsule_GetPointer(object, handle_name(type));
    }
    return !PyErr_Occurred();
}

static size_t item_size(char type) {
    return type == 'i'   ? sizeof(int32_t)
           : type == 'D' ? sizeof(ik_device)
           : type == 'A' ? sizeof(ik_quantum_angle)
           : type == 'B' ? sizeof(ik_gp_bound)
           : type == 'T' ? sizeof(ik_quantum_term)
           : type == 'H' ? sizeof(ik_gp_hyperparameter)
                         : sizeof(int64_t);
}

bool list_from_python(call *c, char type, PyObject *sequence, void **items, int64_t *count) {
    /* The tuple keeps the items' text alive, whatever another thread does to the sequence. */
    PyObject *tuple = keep(c, PySequence_Tuple(sequence));
    *count = tuple ? PyTuple_Size(tuple) : 0;
    bool ok = tuple && (*items = allocate(c, (size_t)*count * item_size(type)));
    for (int64_t i = 0; ok && i < *count; i++)
        ok = from_python(c, type, PyTuple_GetItem(tuple, i), (char *)*items + i * item_size(type));
    return ok;
}

PyObject *to_python(char type, const void *from) {
    const ik_gp_hyperparameter *pair = from;
    switch (type) {
    case 'i':
        return PyLong_FromLong(*(const int32_t *)from);
    case 'l':
        return PyLong_FromLongLong(*(const int64_t *)from);
    case 'd':
        return PyFloat_FromDouble(*(const double *)from);
    case 'D':
        return PyUnicode_FromString(ik_device_name(*(const ik_device *)from).text);
    case 'H':
        return Py_BuildValue("sd", pair->name, pair->value);
    default:
        return Py_BuildValue("s", *(const char *const *)from);
    }
}

PyObject *list_to_python(char type, const void *items, int64_t count) {
    PyObject *list = PyList_New(count);
    for (int64_t i = 0; list && i < count; i++) {
        PyObject *item = to_python(type, (const char *)items + i * item_size(type));
        if (!item || PyList_SetItem(list, i, item) != 0)
            Py_CLEAR(list);
    }
    return list;
}

bool read_keywords(call *c, const field *fields, void *to) {
    bool ok = true;
    for (Py_ssize_t i = 0, count = c->names ? PyTuple_Size(c->names) : 0; ok && i < count; i++) {
        const char *name = PyUnicode_AsUTF8AndSize(PyTuple_GetItem(c->names, i), NULL);
        const field *f = fields;
        while (name && f->name && (f->name[0] != name[0] || strcmp(f->name, name) != 0))
            f++;
        if (!name || !f->name)
            return name && PyErr_Format(PyExc_TypeError, "there is no option '%s'", name);
        void *value = (char *)to + f->offset, *length = (char *)to + f->count_offset;
        ok = f->count_offset ? list_from_python(c, f->type, c->named[i], value, length)
                             : from_python(c, f->type, c->named[i], value);
    }
    return ok;
}

PyObject *fields_to_dict(const field *fields, const void *from) {
    PyObject *dict = PyDict_New();
    for (const field *f = fields; dict && f->name; f++) {
        const void *value = (const char *)from + f->offset;
        const void *length = (const char *)from + f->count_offset;
        PyObject *item = f->count_offset ? list_to_python(f->type, *(void *const *)value,
                                                          *(const int64_t *)length)
                                         : to_python(f->type, value);
        if (!item || PyDict_SetItemString(dict, f->name, item) != 0)
            Py_CLEAR(dict);
        Py_XDECREF(item);
    }
    return dict;
}
