"""The figures. Each is made by one function, which returns None for a study that it does not apply to."""
