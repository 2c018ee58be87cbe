"""What an unmodified Linux program costs in an SGX enclave under Gramine.

The names in `__all__` are the public interface; docs/results.md describes them.
"""

from typing import TYPE_CHECKING, Any

from exitcost.errors import ExitcostError

__version__ = "0.1.0"
__all__ = ["ExitcostError", "Row", "load_results", "load_rows", "run"]

if TYPE_CHECKING:
    from exitcost.api import Row, load_results, load_rows, run
else:

    def __getattr__(name: str) -> Any:
        """Imported on first use, so that `exitcost --help` does not wait for numpy."""
        if name not in __all__:
            raise AttributeError(f"module 'exitcost' has no attribute '{name}'")
        from exitcost import api

        return getattr(api, name)
