"""Tests against other libraries. `make test-interop` installs them, so none is ever skipped."""

import os

# Each library reads its switch when it is first imported.
os.environ |= {
    "SCIPY_ARRAY_API": "1",
    "MPLBACKEND": "agg",
    "JAX_PLATFORMS": "cpu",
    "JAX_ENABLE_X64": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
