"""Tells the user's source files from those of libraries."""

import re
from collections.abc import Collection

_FRAMEWORK = re.compile(
    r"""
      /tensorflow(_core|_estimator)/python/ | /tensorflow(_core|_estimator)?/(_api|compiler)/
    | /(tf_)?keras/src/\w+/
    | /(site|dist)-packages/(tensorflow\w*|keras|tf_keras|absl|numpy|optree|six\.py)(/|$)
    | /(lib|lib64)/python\d[\d.]*t?/(?!(.*/)?(site|dist)-packages/)    # the standard library
    | ^\w:.*/(python\d*|\w*conda\d*|envs/[^/]+)/lib/(?!(.*/)?site-packages/)  # and on Windows
    | <frozen\s | <__array_function__
    | /__autograph_generated_file[^/]*$
    | /bin/[^/.]+$                                                    # a console script
    | /_tfarchive_([^/]*$|replay/)                                    # the launcher of `record`
    """,
    re.VERBOSE | re.IGNORECASE,
)
_INSTALLED = re.compile(r"/(site|dist)-packages/")
# Not every folder called tensorflow/python is TensorFlow's: people keep their scripts in one.
_TENSORFLOW = re.compile(r"(.*/)tensorflow/python/(debug|eager|framework|ops)\b")


def user_paths(paths: Collection[str]) -> set[str]:
    """Picks the user's own files from a run's source files."""
    spelt = {path: path.replace("\\", "/") for path in paths}
    # Whatever the folder that TensorFlow is installed in is called, it holds libraries.
    homes = tuple({found[1] for found in map(_TENSORFLOW.match, spelt.values()) if found})
    tensorflow = tuple(f"{home}tensorflow/python/" for home in homes)
    outside = {
        path: name
        for path, name in spelt.items()
        if not _FRAMEWORK.search(name) and not name.startswith(tensorflow)
    }
    own = {
        path
        for path, name in outside.items()
        if not _INSTALLED.search(name) and not name.startswith(homes)
    }
    # With no file left, the program itself was installed as a package.
    return own or set(outside)
