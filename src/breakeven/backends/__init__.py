"""One small adapter a library. Only worker processes import them."""
