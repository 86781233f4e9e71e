"""The same files give the same archive, in whatever order and pieces they arrive."""

import os
import random

import pytest

from archive import Archive
from tests.support.digest import digest, lines
from tests.support.event_logs import START, simple_scalar, write_events, write_training
from tests.support.log_trees import HOUR, write, write_capture, write_dump, write_steps

SEEDS = range(int(os.environ.get("TFARCHIVE_TEST_EXHAUSTIVE", 0)) * 40 or 2)
INGESTS = 4


def write_tree(root, choices):
    """Writes a random tree, and returns the number of runs that it holds."""
    runs = 0
    for place, name in enumerate(("vit/seed", "resnet/seed")):
        folder, epoch = root / name, 0
        for hour in range(choices.randint(2, 3)):
            start = START + hour * HOUR + place
            epoch = epoch + 2 if hour and choices.random() < 0.5 else 0
            runs += epoch == 0
            losses = [choices.random() for _ in range(3)]
            write_training(folder, start, losses, losses, first_epoch=epoch, params={"hour": hour})
            if choices.random() < 0.6:
                write_capture(folder / "train", start + 12)
            if choices.random() < 0.3:
                write_dump(folder, start)
            if choices.random() < 0.3:
                write_events(folder / "eval", start + 99, [simple_scalar("f1", 9, 1, start + 99)])
            if choices.random() < 0.2:
                write_capture(folder, start + HOUR / 2)
                runs += 1
        if choices.random() < 0.5:
            write_steps(folder, START + place + 11)
    return runs


def arrivals(root, choices):
    """Each file whole, and before that perhaps cut at any byte. The order is otherwise random."""
    pieces = []
    for path in sorted(each for each in root.rglob("*") if each.is_file()):
        whole, at = path.read_bytes(), choices.random()
        pieces.append((at, path, whole))
        if choices.random() < 0.4:
            pieces.append((at * choices.random(), path, whole[: choices.randrange(len(whole) + 1)]))
        path.unlink()
    return [piece[1:] for piece in sorted(pieces)]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tree_gives_the_same_archive_in_any_order_and_pieces(
    archive, db_url, connection, postgres, tmp_path, seed
):
    choices, root = random.Random(seed), tmp_path / "logs"
    run_count = write_tree(root, choices)
    with Archive(clean_url := postgres.create_archive()) as clean:
        assert len(clean.ingest(root).runs) == run_count
    pieces = arrivals(root, choices)
    pauses = choices.sample(range(len(pieces)), INGESTS - 1)

    for index, (path, content) in enumerate(pieces):
        write(path, content)
        if index in pauses:
            archive.ingest(choices.choice([root, root, path.parent]))
    report = archive.ingest(root)

    assert (report.problems, report.known_problems) == ([], 0)
    expected = digest(clean_url)
    unequal = {name for name, each in digest(db_url).items() if each != expected[name]}
    assert not unequal, lines(connection, "runs")
    postgres.drop_database(clean_url)
