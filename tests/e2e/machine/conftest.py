"""Portero as `make install` leaves it, in the virtual machine of tests/kernel/run."""
import subprocess

import pytest


@pytest.fixture(scope="session")
def shell():
    def run(script, check=True):
        result = subprocess.run(["sh", "-c", script], text=True, capture_output=True, check=False)
        if check and result.returncode:
            log = subprocess.run(["journalctl", "-n8"], text=True, capture_output=True).stdout
            pytest.fail(f"{script}\nexit {result.returncode}\n{result.stdout}{result.stderr}{log}")
        return result
    run("cp -r /var/tmp/installed/usr /")
    return run
