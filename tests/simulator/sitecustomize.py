"""With this folder on PYTHONPATH, every Python process, workers included, gets the simulated devices.

cupy, cupyx and pynvml are simply found here first. torch, jax and MLX are real, changed on import.
"""

import importlib
import importlib.machinery
import os
import sys


class ChangeOnImport:
    def find_spec(self, name, path, target=None):
        if name not in ("torch", "jax", "mlx.core") or not (
            spec := importlib.machinery.PathFinder.find_spec(name, path)
        ):
            return None
        execute = spec.loader.exec_module

        def execute_and_change(module):
            execute(module)
            importlib.import_module(f"simulated_{name.partition('.')[0]}")

        spec.loader.exec_module = execute_and_change
        return spec


sys.meta_path.insert(0, ChangeOnImport())
os.environ["JAX_PLATFORMS"] = "cpu"
