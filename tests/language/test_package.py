"""The package as pip and CMake install it."""

import re
import shutil
import subprocess
import sys

from tests.language.guests import ROOT

SOURCE = ROOT / "tools/python"
LOCATE = "print(troupe.__file__); troupe.launch()"


def test_pip_installs_a_package_that_serves_as_the_guest(guests, tmp_path):
    # pip builds in the source folder.
    source, target = shutil.copytree(SOURCE, tmp_path / "source"), tmp_path / "site"
    flags = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, source], check=True)
    version = re.search(r"project\(.* VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert (target / f"troupe-{version}.dist-info").is_dir()
    assert (target / "troupe/py.typed").exists()

    guests.driver = shutil.copy(guests.driver, tmp_path)  # Away from the checkout's copy.
    guest = guests.start(launcher=LOCATE, variables={"PYTHONPATH": str(target)})
    assert guest.rewards(["0"]) == [1]
    assert str(target / "troupe") in guest.log.read_text()


def test_an_installed_program_takes_the_package_that_is_beside_it(guests, tmp_path):
    package = shutil.copytree(SOURCE / "troupe", tmp_path / "prefix/share/troupe/python/troupe")
    (tmp_path / "prefix/bin").mkdir()
    guests.driver = shutil.copy(guests.driver, tmp_path / "prefix/bin")
    guest = guests.start(launcher=LOCATE, variables={"PYTHONPATH": str(SOURCE)})
    guest.inspect()
    assert str(package) in guest.log.read_text()


def test_a_launcher_that_is_run_by_hand_says_how_to_run_it():
    command = [sys.executable, ROOT / "tools/dataset/arithmetic.py"]
    result = subprocess.run(command, env={"PYTHONPATH": SOURCE}, capture_output=True, text=True)
    assert result.returncode == 1
    assert "dispatch_job --config-path" in result.stderr
