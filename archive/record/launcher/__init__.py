"""What runs inside the user's interpreter: Python 3.8 or later, without tfarchive.

So these files use the standard library and TensorFlow alone. A name that begins with `_tfarchive_`
keeps a file's stack frames from being taken for the user's.
"""
