"""Operations that an ordinary deploy does not need. Each module is sent only with its own operations."""
