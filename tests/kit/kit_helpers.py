import os
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]
TEGULA = (sys.executable, "-m", "tegula")


def attempt(*command, cwd=None, **variables):
    """Runs a program of this environment, and returns its status and all that it printed."""
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = os.environ | {"PATH": path} | {name: str(value) for name, value in variables.items()}
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, **pipes)
    return done.returncode, done.stdout


def succeed(*command, **options):
    status, output = attempt(*command, **options)
    assert status == 0, output
    return output


def install_beside(project):
    """Installs a package of operators in the folder `site` beside it, and returns what `attempt` does."""
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "-Ccmake.define.TEGULA_WERROR=ON"]
    return attempt(sys.executable, "-m", "pip", "install", *offline, "--target=site", project, cwd=project.parent)


def cmake_dir():
    return Path(succeed(*TEGULA, "cmake-dir").splitlines()[-1])


def configure(source, build, package):
    return attempt("cmake", "-S", source, "-B", build, "-G", "Ninja", f"-Dtegula_DIR={package}")


def build_with_cmake(source, build, package):
    status, output = configure(source, build, package)
    assert status == 0, output
    succeed("cmake", "--build", build, "--parallel", os.cpu_count())
