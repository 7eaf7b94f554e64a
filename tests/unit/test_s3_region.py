"""delta-rs is told the bucket's own region. A stand-in answers before any request leaves boto3."""

import io

import pytest
from botocore.awsrequest import AWSResponse
from botocore.httpsession import URLLib3Session
from urllib3 import HTTPResponse

from vdiscope.store.s3.objects import Objects

FRANKFURT = {"x-amz-bucket-region": "eu-central-1"}


@pytest.fixture
def store(monkeypatch, tmp_path):
    """Sets the environment, and what HeadBucket answers in the bucket's region."""
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION", "AWS_ENDPOINT_URL", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    login = {
        "AWS_ACCESS_KEY_ID": "key",
        "AWS_SECRET_ACCESS_KEY": "secret",
        "AWS_EC2_METADATA_DISABLED": "true",
    }

    def located(environment, status, headers):
        def send(session, request):
            is_elsewhere = headers and b"/eu-central-1/" not in request.headers["Authorization"]
            body = HTTPResponse(io.BytesIO(), preload_content=False)
            return AWSResponse(request.url, 301 if is_elsewhere else status, headers, body)

        monkeypatch.setattr(URLLib3Session, "send", send)
        for name, value in (login | {"AWS_CONFIG_FILE": str(tmp_path / "none")} | environment).items():
            monkeypatch.setenv(name, value)
        options = Objects("s3://bucket/vdiscope").delta_options()
        return options["aws_region"], options["aws_endpoint_url"]

    return located


@pytest.mark.parametrize(
    ("environment", "status"),
    [({}, 200), ({"AWS_REGION": "eu-central-1"}, 200), ({"AWS_DEFAULT_REGION": "us-west-2"}, 200), ({}, 403)],
)
def test_the_region_is_the_buckets(store, environment, status):
    assert store(environment, status, FRANKFURT) == ("eu-central-1", "https://s3.eu-central-1.amazonaws.com")


def test_a_provider_that_names_no_region_keeps_the_settings(store):
    settings = {"AWS_ENDPOINT_URL": "http://127.0.0.1:8333", "AWS_DEFAULT_REGION": "lab"}
    assert store(settings, 200, {}) == ("lab", "http://127.0.0.1:8333")


def test_a_missing_bucket_is_not_taken_for_a_missing_table(store):
    with pytest.raises(ConnectionError, match="Cannot use the store s3://bucket/vdiscope"):
        store({}, 404, {})
