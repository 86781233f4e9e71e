import random

import pytest

from archive import Archive
from tests.support.dumps import Dump
from tests.support.profiles import CPU, row, step_stats

NIGHTS = 10
FIRST_SLOW_NIGHT = 6


def write_profiles(folder, night, times_us):
    """Eight steps of ops that run one after the other, with 2% noise."""
    folder.mkdir(parents=True)
    noise = random.Random(night)
    for step in range(8):
        start, rows = (night * 86_400 + step) * 10**6, []
        for name, time in times_us.items():
            duration = round(time * noise.gauss(1, 0.02))
            rows.append(row(name, start, duration))
            start += duration
        (folder / f"step_{step}.pb").write_bytes(step_stats((CPU, *rows)).SerializeToString())
    return folder


def ingest_nights(archive, folder, name="nightly/{:02}", slow_op="conv/Conv2D", series="nightly"):
    for night in range(NIGHTS):
        is_slow = night >= FIRST_SLOW_NIGHT
        times = {"input/Cast": 900, slow_op: 8000 if is_slow else 4000, "head/MatMul": 2000}
        archive.ingest(
            write_profiles(folder / str(night), night, times),
            name=name.format(night),
            tags={"series": series, "commit": "c3d4" if is_slow else "a1b2"},
        )


@pytest.fixture(scope="session")
def nights_url(make_database, tmp_path_factory):
    """nightly/00 to nightly/09, of which conv/Conv2D takes twice as long from nightly/06."""
    url = make_database()
    with Archive(url) as archive:
        ingest_nights(archive, tmp_path_factory.mktemp("nights"))
    return url


@pytest.fixture(scope="session")
def markup():
    """It would leave an attribute, a title, a style or a script, and add an element."""
    return """"'></title></style></script><x-made onclick="alert(1)">`{{7*7}}`&amp;"""


@pytest.fixture(scope="session")
def markup_url(make_database, tmp_path_factory, markup):
    """Markup in every text that a user controls. Runs 1 and 2 are dumps, and the rest profiles."""
    url, folder = make_database(), tmp_path_factory.mktemp("markup")
    with Archive(url) as archive:
        for number, word in enumerate(("good", "bad")):
            dump = Dump(folder / word, started=1_600_000_000 + number, script=f"/src/{markup}.py")
            graph = dump.graph(f"graph{markup}")
            ops = [f"first{markup}", f"second{markup}", f"third{markup}"][: 2 + number]
            for place, op in enumerate(ops):
                inputs = [f"{ops[place - 1]}:0"] if place else []
                dump.op(
                    graph, op, f"Type{place}{markup}", inputs, f"{word}{place} = {markup}\u202e"
                )
            for step in range(3):
                is_bad = word == "bad" and step > 0
                for place, op in enumerate(ops):
                    dump.trace(graph, op, device=f"device{markup}", nan=is_bad and place > 0)
                dump.call(graph, nan=is_bad)
            archive.ingest(
                dump.write(), name=f"{word}/../{markup}?#%", tags={"k<b>": word + markup}
            )
        ingest_nights(
            archive, folder, "{}" + markup.replace("{", "").replace("}", ""), markup, markup
        )
    return url
