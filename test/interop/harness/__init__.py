"""Starts real servers, engines and gateways on loopback. The fixtures in conftest.py hand them to tests."""
