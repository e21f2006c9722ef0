"""Why a device wins or loses: which rows each question needs, and what those rows say."""
