"""This package decides where work should run, from the times that the cost model gives."""
