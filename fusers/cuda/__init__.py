"""The CUDA back end and its fuser, on CuPy, which is imported when a GPU is first asked for.

geometry.py fits a plan's loops to the GPU, codegen.py writes each as CUDA C++, and compiler.py
builds it with NVRTC. Work that is not deferred runs on the same kernels, through eager.py.
indexing.py, routines.py and libraries.py have the operators that do not fuse.
"""

from dispatch.storage import get_device
from fusers.common.handle import Fuser
from fusers.cuda.device import CudaDevice, open_device
from fusers.cuda.fuser import CudaFuser

__all__ = ["make_fuser", "open_device"]


def make_fuser(device: str) -> Fuser:
    place = get_device(device)
    assert isinstance(place, CudaDevice)
    return CudaFuser(place.gpu)
