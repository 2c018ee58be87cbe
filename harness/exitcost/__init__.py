"""What an unmodified Linux program costs in an SGX enclave under Gramine.

The names in `__all__` are the public interface; docs/results.md describes them.
"""

__version__ = "0.1.0"
__all__ = ["ExitcostError", "Row", "load_results", "load_rows", "run", "tune"]

TYPE_CHECKING = False  # without importing typing, as the command imports nothing before it starts
if TYPE_CHECKING:
    from exitcost.api import ExitcostError, Row, load_results, load_rows, run, tune
else:

    def __getattr__(name: str) -> object:
        """Import a public name on first use, so that `exitcost --help` does not wait for numpy."""
        if name not in __all__:
            raise AttributeError(f"module 'exitcost' has no attribute '{name}'")
        from exitcost import api

        return getattr(api, name)
