"""The user's own functions and models. Importing this loads no library but numpy."""
