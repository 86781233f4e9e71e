"""Python imports this as it starts, through PYTHONPATH, and then runs the command as it is."""

import sys

if __name__ == "sitecustomize":
    __import__("_tfarchive_startup").install()
    # On to the module that this one hid. If there is none, Python expects the ImportError.
    del sys.modules[__name__]
    __import__(__name__)
