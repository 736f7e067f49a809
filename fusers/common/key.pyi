from dispatch.layout import Layout
from dispatch.operators import Kernel
from dispatch.storage import Device

def folding_code(name: str, source: Layout, device: Device, code: int) -> int: ...

class Fusion(Kernel): ...
