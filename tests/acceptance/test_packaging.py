import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_wheel_holds_every_file_of_the_package_and_none_of_an_earlier_build(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "executor", source / "executor", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("setup.py", "setup.cfg", "pyproject.toml", "README.rst", "LICENSE"):
        shutil.copy(ROOT / name, source)
    wanted = {str(p.relative_to(source)) for p in (source / "executor").rglob("*") if p.is_file()}
    (source / "build/lib/executor").mkdir(parents=True)
    (source / "build/lib/executor/removed_since.py").touch()

    build = "import setuptools.build_meta as backend; backend.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)

    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("executor/")} == wanted
