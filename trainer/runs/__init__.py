"""The run folder: it stores and reopens the values of the earlier stages."""
