"""The tasks that look after the queues."""

__all__: list[str] = []
