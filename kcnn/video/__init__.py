"""Reading frames from clips, cameras and network streams."""
