"""Stands in for torch in worker processes, where a test needs GPUs that work and GPUs that do not.

FAKE_GPU_FAULT names a file. While it exists, no kernel runs on the devices that it lists.
"""

import os
from pathlib import Path
from unittest.mock import MagicMock

cuda, default_generator = MagicMock(), MagicMock()
cuda.get_device_name.return_value = "Stand-in"


class Tensor:
    """scipy asks whether its arrays are one."""


def ones(*shape, device, **options):
    faulty = Path(os.environ["FAKE_GPU_FAULT"])
    if faulty.exists() and device in faulty.read_text():
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nFor debugging, ...")
    return MagicMock()
