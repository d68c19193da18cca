"""Each command of the tutorial prints what the page shows."""
import re

from harness import BUILD, SOURCE


def steps():
    page = (SOURCE / "docs/tutorial.md").read_text()
    for block in re.findall(r"^```console\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        yield from re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", block, re.MULTILINE)


def test_the_tutorial_is_true(box):
    box.env["PATH"] = f"{BUILD}/bin:{box.env['PATH']}"
    cwd = box.home
    assert len(list(steps())) > 20
    for command, shown in steps():
        printed = box.host("sh", "-c", f"exec 2>&1; {command}", cwd=cwd).stdout
        pattern = "".join(r"(.*\n)*" if line == "…\n" else re.escape(line).replace("…", ".*")
                          for line in shown.splitlines(keepends=True))
        assert re.fullmatch(pattern, printed), f"$ {command}\n{printed}"
        cwd = box.home / "tour/project"
