"""What users see: progress while a task runs, its report, and the log on disk."""
