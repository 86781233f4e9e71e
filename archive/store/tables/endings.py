"""How recorded programs ended."""

from archive.store.tables.base import INT4, TEXT, TIME, optional, required, run_table

endings = run_table(
    "endings",
    "How the program ended, for each run that `record` made.",
    required("outcome", TEXT, "finished, crashed, stopped or unfinished."),
    optional("ended_at", TIME, "When the program ended."),
    optional("exit_code", INT4, "As a shell gives it: 128 and the number, for a signal."),
    optional("signal", TEXT, "The signal that killed the program."),
    optional("exception_type", TEXT, "The class of the exception that nothing caught."),
    optional("message", TEXT, "Its message, without the stack that TensorFlow puts there."),
    optional("thread", TEXT, "The thread that it ended; NULL for the main one."),
    optional("file", TEXT, "The user's innermost file in its traceback."),
    optional("line", INT4, "The line in that file, from 1."),
    optional("function", TEXT, "The function of that line."),
    optional("code", TEXT, "The text of that line."),
    optional("traceback", TEXT, "The frames and the whole message; of a long one, both ends."),
    optional("recording_failure", TEXT, "Why part of the program went unrecorded."),
)
