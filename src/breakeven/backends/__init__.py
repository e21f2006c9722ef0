"""This package has one small adapter per library and kind of device.

Any process may import an adapter to read its spec, but only a worker process imports the library itself.
"""
