"""Keeps notification URLs out of the list of processes, which every user of a machine can read."""

import os
import sys

NOTIFY_VARIABLE = "TFARCHIVE_NOTIFY"
# As the value of --notify, it stands for the URLs in that variable.
HIDDEN = "***"


def hide_notify_urls() -> None:
    """Starts this process anew with the URLs of --notify in its environment, if it has any."""
    arguments, urls = sys.argv[1:], []
    for index, word in enumerate(sys.argv[1:]):
        if word in ("--", "record") and not {"check", "ingest"} & set(arguments[:index]):
            return  # The rest belongs to the user's program.
        if word.startswith("--notify="):
            arguments[index] = f"--notify={HIDDEN}"
            urls.append(word.partition("=")[2])
        elif index and sys.argv[index] == "--notify":
            arguments[index] = HIDDEN
            urls.append(word)
    if set(urls) - {HIDDEN}:
        interpreter = sys.orig_argv[: len(sys.orig_argv) - len(arguments)]
        environment = {**os.environ, NOTIFY_VARIABLE: " ".join(notify_urls(urls))}
        os.execve(sys.executable, [sys.executable, *interpreter[1:], *arguments], environment)


def notify_urls(given: list[str] | None) -> list[str]:
    """Gives the URLs of --notify, or else those of the environment."""
    inherited = os.environ.get(NOTIFY_VARIABLE, "").split()
    if not given:
        return inherited
    own = [url for url in given if url != HIDDEN]
    return own + inherited if HIDDEN in given else own
