"""Zero-downtime Laravel deploys that prove every queue worker runs the new release."""

__version__ = "0.1.0"
