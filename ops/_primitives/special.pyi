import numpy

erf: numpy.ufunc
