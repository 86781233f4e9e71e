"""An S3 server on loopback, which notes its requests and can be made to misbehave."""

import itertools
import logging
import os
import threading
from dataclasses import dataclass, field

import boto3
import fsspec
import pytest
from moto.server import create_backend_app
from werkzeug import Request, Response
from werkzeug.serving import make_server

from archive.files.object_stores import forget_stores

_bucket_numbers = itertools.count()


@dataclass
class S3:
    """`interfere` sees each of the product's requests first, and may answer in moto's place."""

    client: object = None
    bucket: str = ""
    requests: list = field(default_factory=list)
    interfere: object = None
    secret: str = "dummy-secret-for-moto"

    def __post_init__(self):
        self._moto = create_backend_app("s3")

    def __call__(self, environ, start_response):
        request, answer = Request(environ), None
        if "the-test/" not in request.user_agent.string:
            self.requests.append(request)
            answer = self.interfere and self.interfere(request)
        return (answer or self._moto)(environ, start_response)

    def url(self, key=""):
        return f"s3://{self.bucket}/{key}"

    def put(self, key, content, **options):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=content, **options)

    def upload(self, folder, prefix):
        for file in folder.rglob("*"):
            if file.is_file():
                self.put(f"{prefix}/{file.relative_to(folder)}", file.read_bytes())
        return self.url(prefix)

    def ranges(self, ending=""):
        """What was read of the objects whose keys end like this, as (start, end) pairs."""
        reads = [each for each in self.requests if each.range and each.path.endswith(ending)]
        return [each.range.ranges[0] for each in reads]

    @staticmethod
    def error(status, code, message="As the test wishes"):
        return Response(f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", status)


@pytest.fixture(scope="session")
def _s3_server():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    store = S3()
    server = make_server("127.0.0.1", 0, store, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield store, f"http://127.0.0.1:{server.port}"
    server.shutdown()


@pytest.fixture(autouse=True)
def s3(_s3_server, monkeypatch):
    """A new bucket. Nothing of the developer's own account is within reach."""
    store, endpoint = _s3_server
    for name in [each for each in os.environ if each.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy-key-for-moto",
        "AWS_SECRET_ACCESS_KEY": store.secret,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_MAX_ATTEMPTS": "1",
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delitem(fsspec.config.conf, "s3", raising=False)
    if store.client is None:
        config = boto3.session.Config(user_agent_extra="the-test/1")
        store.client = boto3.Session().client("s3", config=config)
    store.bucket, store.requests, store.interfere = f"logs-{next(_bucket_numbers)}", [], None
    store.client.create_bucket(Bucket=store.bucket)
    forget_stores()
    yield store
    forget_stores()
