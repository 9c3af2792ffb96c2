import jax
import pytest


@pytest.fixture(autouse=True)
def quick_compiler():
    """These programs are small and run briefly, so optimising them costs more than it saves."""
    before = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", before)
