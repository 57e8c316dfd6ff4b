"""Programs besides Python that some tests need."""

import os
import shutil

import pytest


def program(name):
    """Its path. Without it the test is skipped, unless CI_REQUIRES_TOOLS is set."""
    if path := shutil.which(name):
        return path
    stop = pytest.fail if os.environ.get("CI_REQUIRES_TOOLS") else pytest.skip
    return stop(f"{name} is not installed")
