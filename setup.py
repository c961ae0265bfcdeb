import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CORE = Path("fastcore/extender_core")
SOURCES = sorted(CORE.glob("*.pyx"))
JOBS = min(os.cpu_count() or 1, len(SOURCES))
SANITIZE = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-fno-wrapv", "-g"]
extra_flags = SANITIZE if os.environ.get("BERTH_SANITIZE") else []

# Where processes are spawned, as on macOS, each of Cython's workers imports this file.
if __name__ == "__main__":
    setup(
        ext_modules=cythonize(
            [
                Extension(
                    f"extender_core.{source.stem}",
                    [str(source)],
                    extra_compile_args=["-O2", "-g0", "-Wall", *extra_flags],
                    extra_link_args=extra_flags,
                )
                for source in SOURCES
            ],
            nthreads=JOBS,
            build_dir="build/cython",
            include_path=["fastcore"],
            annotate=bool(os.environ.get("BERTH_ANNOTATE")),
            compiler_directives={"language_level": 3, "auto_pickle": False},
        ),
        options={"build_ext": {"parallel": JOBS}},
    )
