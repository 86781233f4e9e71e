"""Groups event files into sessions, which were written at one time, and those into trainings."""

from collections.abc import Sequence

from archive.ingest.grouping.spans import Span
from archive.ingest.log_folders import is_evaluation, writer_of
from archive.ingest.parts import DELETED, Part, Role

# Files that only their times connect belong together if no more seconds than this part them.
NEAR_SECONDS = 600
# Settings are logged before their training, and so a while before its first record.
_SETUP_SECONDS = 60


def find_sessions(files: Sequence[Part]) -> list[Span]:
    """Groups the files, which are in order of time, where they overlap."""
    sessions: list[Span] = []
    for file in files:
        if not sessions or file.started_at is None or file.started_at > sessions[-1].end:
            sessions.append(Span())
        sessions[-1].add(file)
    for session in sessions:
        # Its training files are missing. The training began well before its first evaluation.
        if session.start <= session.end and all(is_evaluation(e.split) for e in session.parts):
            session.opened -= min(session.end - session.start, NEAR_SECONDS)
    return sessions


def find_trainings(sessions: Sequence[Span]) -> list[Span]:
    trainings: list[Span] = []
    notes = []
    # The last training with steps. Any after it are attempts that ended before their first.
    last = None
    for session in sessions:
        if all(each.role is Role.NOTES for each in session.parts):
            notes.append(session)
        elif not _with_steps(session):
            trainings.append(Span.of(session.parts))
        elif last is None and trainings and _only_evaluates(session):
            # Keras writes its first validation before the training's first epoch.
            last = len(trainings) - 1
            trainings[last] = Span.of([*trainings[last].parts, *session.parts])
        elif last is not None and _continues(session, trainings[last]):
            spans = [*trainings[last:], session]
            trainings[last:] = [Span.of(part for each in spans for part in each.parts)]
        else:
            last = len(trainings)
            trainings.append(Span.of(session.parts))
    owners = [_owner_of(each, trainings) for each in notes]
    for session, owner in zip(notes, owners, strict=True):
        if owner is None:
            trainings.append(session)
        else:
            owner.parts += session.parts
    return trainings


def _with_steps(span: Span) -> list[Part]:
    return [each for each in span.parts if each.first_step is not None]


def _only_evaluates(session: Span) -> bool:
    return all(is_evaluation(each.split) for each in _with_steps(session))


def _continues(session: Span, training: Span) -> bool:
    """Whether the session resumes or evaluates the training, rather than starts anew."""
    if _is_deleted(training):
        return False
    firsts = {each.split: each for each in reversed(_with_steps(training))}
    files = _with_steps(session)
    leading = [each for each in files if not is_evaluation(each.split)]
    if shared := [each for each in leading if each.split in firsts]:
        curves = [each for each in shared if each.step_gap]
        return any(_resumes(each, firsts[each.split]) for each in curves or shared)
    if any(e.step_gap and e.split in firsts and not _resumes(e, firsts[e.split]) for e in files):
        return False
    return not leading or session.gap_to(training) <= NEAR_SECONDS


def _resumes(file: Part, first: Part) -> bool:
    step, first_step = file.first_step or 0, first.first_step or 0
    # Steps 100, 200, ... and then 250, 500, ... are two starts that log at different intervals.
    is_first_interval = first_step > 0 and step <= (file.step_gap or 0)
    return step > first_step and not is_first_interval


def _is_deleted(span: Span) -> bool:
    return {each.run_id for each in span.parts} - {None} == {DELETED}


def _owner_of(notes: Span, trainings: Sequence[Span]) -> Span | None:
    """The training that files without steps, such as its hyperparameters, were written for."""
    writers = {writer_of(each.name) for each in notes.parts} - {None}
    near = [
        training
        for training in trainings
        if notes.gap_to(training) <= NEAR_SECONDS
        or any(writer_of(each.name) in writers for each in training.parts)
    ]

    def distance(training: Span) -> float:
        gap = notes.gap_to(training)
        return gap + _SETUP_SECONDS if training.end < notes.start else gap

    return min(near, key=distance, default=None)
