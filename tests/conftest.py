import gc
import os
import shutil

for library in ("OMP", "MKL", "OPENBLAS"):
    os.environ[f"{library}_NUM_THREADS"] = "1"
os.environ["MKL_CBWR"] = "AUTO"  # as in a worker

gc.set_threshold(100_000)  # as the command line does

import pytest  # noqa: E402
from hypothesis import settings  # noqa: E402

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    os.environ["TEST_WARNING_FILTERS"] = "\n".join(config.getini("filterwarnings"))
    os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**25), MALLOC_TRIM_THRESHOLD_=str(2**27))  # as in a worker
    search_path = [str(config.rootpath / "tests/startup"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))


@pytest.fixture(scope="session")
def environment_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("environments")


@pytest.fixture(scope="session", autouse=True)
def _skip_external_methods(environment_cache):
    """Tests see none of the user's environments, and build none unless they ask to."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CTBENCH_ENVIRONMENTS", str(environment_cache))
        patch.setenv("CTBENCH_BUILD_ENVIRONMENTS", "0")
        yield


@pytest.fixture
def _allow_builds(monkeypatch):
    if not (shutil.which("uv") or shutil.which("micromamba")):
        pytest.skip("Building an environment needs uv or micromamba on the PATH.")
    monkeypatch.delenv("CTBENCH_BUILD_ENVIRONMENTS")


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CTBENCH_STORE", raising=False)


@pytest.fixture(scope="module")
def browser_page():
    """One Chromium tab for a module's tests, since a new renderer process costs more than most tests do."""
    executable = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if executable is None:
        pytest.skip("No Chromium is on the PATH.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=["--disable-quic"])
        page = browser.new_page()
        page.set_default_timeout(20_000)
        yield page
        browser.close()
