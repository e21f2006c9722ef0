"""From cases to rows: scopes, sampling, the error check and the worker processes."""
