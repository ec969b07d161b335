"""What all tests share: one folder of calibrations, and keys for the bundled model."""

import os
import signal

import pytest

import hushloop


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    # A shell starts a background job with Ctrl-C ignored, and its children inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in [name for name in os.environ if name.startswith("HUSHLOOP_")]:
        del os.environ[name]
    os.environ |= {"HUSHLOOP_CACHE": str(tmp_path_factory.mktemp("cache")), "HF_HUB_OFFLINE": "1"}


@pytest.fixture(scope="session")
def keys(environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    manifest = hushloop.write_manifest("bundled", params="insecure-test", schemes="ckks", context=32)
    hushloop.Client.create(manifest, folder, params="insecure-test")
    return folder


@pytest.fixture(scope="session")
def client(keys):
    return hushloop.Client.open(keys)
