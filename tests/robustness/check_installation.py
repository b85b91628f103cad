"""Smoke test that `make package` runs in a new environment with the wheel and no extras."""

import subprocess
import sys
from importlib import metadata
from pathlib import Path

import orthofuse as of

REQUIRED_FILES = {"_core.pyi", "py.typed", "LICENSE", "error_models.json"}
TABLE = "source,shoulder,elbow,wrist\nupper,0,10,\nupper,5,70,\nlower,,40,3\nlower,,11,20\n"


def run_command(*arguments):
    command = [Path(sys.executable).with_name("orthofuse"), *arguments]
    return subprocess.run(command, input=TABLE, capture_output=True, text=True)


assert Path(of.__file__).is_relative_to(sys.prefix), of.__file__
missing = REQUIRED_FILES - {file.name for file in metadata.files("orthofuse")}
assert not missing, f"the wheel lacks {missing}"

arm = [of.Estimate([[0, 10], [5, 70]], [0, 1]), of.Estimate([[40, 3], [11, 20]], [1, 2])]
result = of.fuse(arm, "max")
of.verify(arm, result)
assert result.x.tolist() == [0, 10.5, 20], result

process = run_command("fuse", "-", "--objective", "max")
assert process.stdout.splitlines()[1:] == ["0,0.0,10.5,20.0,0.5,2,optimal"], process

Path("clip.mp4").touch()
for extra, arguments in {
    "plot": ["fuse", "-", "--objective", "max", "--plot", "arm.png"],
    "vision": ["track", "clip.mp4", "--box", "1,1,20,20"],
}.items():
    process = run_command(*arguments)
    assert process.returncode == 1, process
    assert f"[{extra}]" in process.stderr, process
    assert len(process.stderr.splitlines()) == 1, process

print(f"orthofuse {of.__version__} installs and runs ({of.instruction_set()})")
