"""The entry point of ``sufdim`` and ``python -m sufdim``."""

import atexit
import gc
import sys
from importlib.util import LazyLoader, find_spec, module_from_spec

lazy from sufdim.cli import main
lazy from sufdim.utils.files import clean_up_on_termination


def run_cli() -> None:
    """Run the command line, with settings that affect the whole process."""
    # Most objects belong to modules, and searching them for cycles takes a tenth of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if {"-h", "--help", "--version"}.isdisjoint(sys.argv):  # these do not load NumPy at all
        _defer_numpy_tools()
    with clean_up_on_termination():
        main(prog_name="sufdim")


def _defer_numpy_tools() -> None:
    """Load NumPy's developer tools on first use. SciPy imports them, in a fifth of the start-up."""
    for name in ("f2py", "testing"):
        spec = None if f"numpy.{name}" in sys.modules else find_spec(f"numpy.{name}")
        if spec is not None and spec.loader is not None:
            spec.loader = LazyLoader(spec.loader)
            module = sys.modules[spec.name] = module_from_spec(spec)
            spec.loader.exec_module(module)
            setattr(sys.modules["numpy"], name, module)


if __name__ == "__main__":
    run_cli()
