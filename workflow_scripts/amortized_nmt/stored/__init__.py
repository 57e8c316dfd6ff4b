"""What is kept on disk: versioned formats, atomic outputs and resume state."""
