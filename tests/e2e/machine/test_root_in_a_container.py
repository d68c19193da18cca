"""A container's root works in a project on overlayfs, where no mount can be idmapped."""
import re

import pytest

pytestmark = [pytest.mark.machine, pytest.mark.root_only]


@pytest.mark.parametrize("folder, kind", [("/srv", "overlayfs"), ("/dev/shm", "tmpfs")])
def test_root_runs_or_is_told_a_line_that_does(shell, folder, kind):
    project = f"{folder}/project"
    assert shell(f"mkdir {project}; stat -fc %T {project}").stdout == f"{kind}\n"
    shell(f"cd {project}; echo old >file; echo KEY=1 >.env")
    job = "sh -c 'echo new >file; cat .env'"
    result = shell(f"cd {project}; portero run -- {job}", check=False)
    portero = "portero"
    if result.returncode:
        assert result.returncode == 125 and shell(f"cat {project}/file").stdout == "old\n"
        line = re.search(r"useradd .* -- portero run", result.stderr)[0]
        result = shell(f"cd {project}; {line} -- {job}")
        portero = "runuser -u agent -- portero"
    assert "KEY" not in result.stdout
    assert shell(f"""set -e; cd {project}; cat file; {portero} undo >&2; cat file
        {portero} run --stage -- {job} >&2; cat file; {portero} apply >&2; cat file
        """).stdout.split() == ["new", "old", "old", "new"]
