"""Format the answers of the layers below as text, JSON or an HTML page."""
