"""What both ends of an upload use: how files are described, compared and sent."""
