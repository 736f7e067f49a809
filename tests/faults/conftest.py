import subprocess
import sys

import pytest

from tests.support.sandbox import Sandbox

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]


@pytest.fixture
def sandbox(tmp_path):
    box = Sandbox(tmp_path)
    yield box
    box.close()


@pytest.fixture
def mounted():
    """Gives the command prefix that runs some shell, then the child, in a mount namespace that
    only the child sees."""
    private = ["unshare", "--user", "--map-root-user", "--mount", "--propagation", "private"]
    if subprocess.run(["env", *private, "true"], capture_output=True).returncode:
        pytest.skip("this system does not allow user namespaces")
    return lambda shell: [*private, "sh", "-ec", f'{shell}\nexec "$@"', "sh"]
