"""The one place that touches torch's private API."""
