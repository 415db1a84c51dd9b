"""Real servers and sample data for the tests."""

import pytest

# Failed assertions in these modules then show their operands.
pytest.register_assert_rewrite(f"{__name__}.fault_injection", f"{__name__}.feature_logs")
