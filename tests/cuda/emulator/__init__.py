"""A GPU made of host memory, on which the generated CUDA source runs under ASan and UBSan.

stand_in.py takes CuPy's place, with the differences from NumPy that quirks.py lists. machine.py
keeps its streams and memory, and drives the program in server.cpp, which gives each thread of a
block a fiber. shim.h has what NVRTC builds in.
"""
