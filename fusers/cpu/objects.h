/* What a compiled loop nest that holds the GIL does to Python's lists, tuples and texts.

   A variable of the type kf_o8 owns a reference. An item is first borrowed, as an integer, and its
   value is taken before anything could free it. A function that fails gives 0 and clears the error:
   Python then runs the statement, and raises it again. */
#ifndef KEYFUSE_OBJECTS_H
#define KEYFUSE_OBJECTS_H

#include <Python.h>

typedef PyObject *kf_o8;
static inline void kf_drop(kf_o8 *held) { Py_XDECREF(*held); }

#define KF_OWNED __attribute__((cleanup(kf_drop)))
#define KF_OWN(v, made) { kf_o8 old = v; if (!(v = made)) PyErr_Clear(); Py_XDECREF(old); }
#define KF_HOLD(v, other) { kf_o8 old = v; v = Py_XNewRef((kf_o8)(other)); Py_XDECREF(old); }
#define KF_BORROWED(item) ((kf_o8)(item))
#define KF_UNBOXED(T, item) (*(T *)(KF_BORROWED(item) + 1))

static inline int kf_is_whole(kf_o8 item) {
    int overflow = 1;
    if (PyLong_CheckExact(item)) PyLong_AsLongLongAndOverflow(item, &overflow);
    return !overflow;
}

static inline int kf_has_failed(int status) {
    if (status) PyErr_Clear();
    return status != 0;
}

/* Freeing what an earlier target of the statement held could have shortened the list. */
static inline void kf_set_item(kf_o8 list, Py_ssize_t place, kf_o8 item) {
    if (place < PyList_GET_SIZE(list)) {
        kf_o8 old = PyList_GET_ITEM(list, place);
        PyList_SET_ITEM(list, place, Py_NewRef(item));
        Py_DECREF(old);
    }
}

static inline kf_o8 kf_sliced(kf_o8 list, Py_ssize_t first, Py_ssize_t count, Py_ssize_t step) {
    kf_o8 made = PyList_New(count);
    for (Py_ssize_t k = 0; made && k < count; k++) {
        if (first + k * step < PyList_GET_SIZE(list))
            PyList_SET_ITEM(made, k, Py_NewRef(PyList_GET_ITEM(list, first + k * step)));
        else
            Py_CLEAR(made);
    }
    return made;
}

/* Whether the nest has taken a list's items for constants, under another name. */
static inline int kf_is_fixed(kf_o8 fixed, kf_o8 list) {
    for (Py_ssize_t k = 0; k < PyTuple_GET_SIZE(fixed); k++)
        if (PyTuple_GET_ITEM(fixed, k) == list) return 1;
    return 0;
}

#endif
