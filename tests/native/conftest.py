import platform

import pytest

from tests.support import native_library


@pytest.fixture(params=["avx2", "avx512"] if platform.machine() == "x86_64" else ["neon"])
def library(request):
    return native_library(request.param)
