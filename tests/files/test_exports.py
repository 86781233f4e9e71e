import pytest

from archive.errors import UnavailableError, UsageError
from archive.export.parquet.manifest import MANIFEST_NAME
from tests.support.digest import digest
from tests.support.samples import sample

pytestmark = pytest.mark.slow


@pytest.fixture
def run(archive):
    archive.ingest(sample("mode_full_tensor"), name="nightly/δ [1]*")
    return archive.resolve("latest")


def keys(s3):
    listing = s3.client.list_objects_v2(Bucket=s3.bucket)
    return [each["Key"] for each in listing.get("Contents", ())]


def test_a_run_goes_to_a_bucket_and_comes_back_after_a_prune(archive, db_url, run, s3):
    before = digest(db_url)
    for _ in range(2):
        [exported] = archive.export_parquet(run, output=s3.url("exports"))
    assert {s3.url(key.rpartition("/")[0]) for key in keys(s3)} == {exported["path"]}
    archive.prune(run)
    assert [each.outcome for each in archive.ingest(s3.url("exports")).runs] == ["restored"]
    assert digest(db_url) == before


def test_an_upload_that_breaks_off_does_not_look_whole(archive, run, s3):
    s3.interfere = lambda request: (
        "/run=" in request.path
        and request.path.endswith("/ops.parquet")
        and s3.error(403, "AccessDenied")
    )
    with pytest.raises(UnavailableError):
        archive.export_parquet(run, output=s3.url("exports"))
    placed = [key for key in keys(s3) if "/run=" in key]
    assert placed
    assert not [key for key in placed if key.endswith(MANIFEST_NAME)]


def test_a_missing_bucket_is_named(archive, run, s3):
    with pytest.raises(UsageError, match="no-such-bucket"):
        archive.export_parquet(run, output="s3://no-such-bucket/exports")
