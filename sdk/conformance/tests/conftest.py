import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

from harness.sdks import COMMANDS, ROOT, VARIANTS
from harness.secrets import write_secrets
from harness.server import Server
from harness.worker import Fleet


def pytest_addoption(parser):
    parser.addoption("--sdk", action="append", choices=list(COMMANDS), help="an SDK to test [default: all]")


def pytest_generate_tests(metafunc):
    metafunc.parametrize(
        "sdk", metafunc.config.getoption("sdk") or list(COMMANDS), indirect=True, scope="session"
    )


def pytest_collection_modifyitems(config, items):
    spared = [
        item
        for item in items
        if item.callspec.params["sdk"] in VARIANTS and item.get_closest_marker("once_per_sdk")
    ]
    config.hook.pytest_deselected(items=spared)
    items[:] = [item for item in items if item not in spared]


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    wanted = os.environ.get("LEASEHOLD_BIN") or ROOT / "target/debug/leasehold"
    if not (binary := shutil.which(wanted)):
        pytest.exit(f"there is no program {wanted}: run `cargo build`, or set LEASEHOLD_BIN", 2)
    with closing(Server(Path(binary).resolve(), tmp_path_factory.mktemp("server"))) as server:
        yield server


@pytest.fixture(scope="session")
def sdk(request):
    return request.param


@pytest.fixture(scope="session")
def shared_fleet(server, sdk, tmp_path_factory):
    with closing(Fleet(server, sdk, tmp_path_factory.mktemp(sdk))) as fleet:
        fleet.add_worker("--device", "gpu=left", "--secrets", write_secrets(fleet.folder))
        yield fleet


@pytest.fixture
def shared(shared_fleet):
    """A fleet with one worker that many tests use. Whatever a test does there, the host must outlive it."""
    host = shared_fleet.script(["pid"]).output()
    yield shared_fleet
    assert shared_fleet.script(["pid"]).output() == host, shared_fleet.workers[0].output()


@pytest.fixture
def fleet(server, sdk, tmp_path):
    """A fleet with no worker yet, for a test that ends a host or needs options."""
    with closing(Fleet(server, sdk, tmp_path)) as fleet:
        yield fleet
        for worker in fleet.workers:
            print(worker.output())
