"""The rows that each experiment measures, to explain why a device wins or loses."""
