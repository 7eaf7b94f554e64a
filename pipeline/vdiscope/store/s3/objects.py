"""The objects below one `s3://bucket/path`. boto3 finds the credentials and endpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

# Every caller tries again by itself, and a command should not hang on a store that is down.
_ATTEMPTS = 3
_CONNECT_SECONDS = 5
_MISSING = {"NoSuchKey", "404"}
_CONDITION_FAILED = {"PreconditionFailed", "ConditionalRequestConflict"}


class Objects:
    """A missing object raises FileNotFoundError, a failed condition FileExistsError, and all else ConnectionError."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._bucket, _, path = url.removeprefix("s3://").partition("/")
        self._prefix = f"{path}/" if path else ""
        config = Config(
            connect_timeout=_CONNECT_SECONDS, retries={"mode": "standard", "total_max_attempts": _ATTEMPTS}
        )
        with self._errors(""):
            self._session = boto3.Session()
            self._client = self._session.client("s3", config=config)

    def delta_options(self) -> dict[str, str]:
        """The same access for delta-rs. It changes when temporary credentials are renewed."""
        with self._errors(""):
            if not (found := self._session.get_credentials()):
                raise NoCredentialsError
            credentials = found.get_frozen_credentials()
        region, endpoint = self._location
        options = {
            "aws_access_key_id": credentials.access_key,
            "aws_secret_access_key": credentials.secret_key,
            "aws_session_token": credentials.token,
            "aws_region": region,
            "aws_endpoint_url": endpoint,
            # Only an endpoint that the user set can be plain HTTP.
            "aws_allow_http": "true",
            "conditional_put": "etag",
            "max_retries": str(_ATTEMPTS),
        }
        return {name: value for name, value in options.items() if value}

    @cached_property
    def _location(self) -> tuple[str, str]:
        """The bucket's own region and endpoint. boto3 follows S3's redirect to them, but delta-rs does not."""
        with self._errors(""):
            try:
                reply = self._client.head_bucket(Bucket=self._bucket)["ResponseMetadata"]["HTTPHeaders"]
            except ClientError as error:
                # S3 names the region even as it refuses, as it does an account that may list only one path.
                if error.response["ResponseMetadata"]["HTTPStatusCode"] != HTTPStatus.FORBIDDEN:
                    raise self.failure(error) from None
                reply = error.response["ResponseMetadata"]["HTTPHeaders"]
            # Other providers may name none.
            region = reply.get("x-amz-bucket-region") or self._client.meta.region_name
            region = "us-east-1" if region == "aws-global" else region
            return region, self._session.client("s3", region_name=region).meta.endpoint_url

    def get(self, key: str, **part: Any) -> tuple[bytes, str]:
        """Its content and its ETag."""
        with self._errors(key):
            reply = self._client.get_object(Bucket=self._bucket, Key=self._prefix + key, **part)
            return reply["Body"].read(), reply["ETag"]

    def put(self, key: str, content: bytes, **condition: Any) -> None:
        with self._errors(key):
            self._client.put_object(Bucket=self._bucket, Key=self._prefix + key, Body=content, **condition)

    def size(self, key: str) -> int:
        with self._errors(key):
            return self._client.head_object(Bucket=self._bucket, Key=self._prefix + key)["ContentLength"]

    def upload(self, key: str, path: Path) -> None:
        with self._errors(key):
            self._client.upload_file(str(path), self._bucket, self._prefix + key)

    def download(self, key: str, path: Path) -> None:
        """`path` appears whole or not at all."""
        with self._errors(key):
            self._client.download_file(self._bucket, self._prefix + key, str(path))

    def copy(self, key: str, new_key: str) -> None:
        with self._errors(key):
            source: Any = {"Bucket": self._bucket, "Key": self._prefix + key}
            self._client.copy(source, self._bucket, self._prefix + new_key)

    def delete(self, key: str) -> None:
        with self._errors(key):
            self._client.delete_object(Bucket=self._bucket, Key=self._prefix + key)

    def sizes(self, folder: str) -> dict[str, int]:
        """Of every object below `folder`, by key."""
        return {
            each["Key"].removeprefix(self._prefix): each["Size"]
            for page in self._pages(folder)
            for each in page.get("Contents", [])
        }

    def names(self, folder: str) -> list[str]:
        keys = []
        for page in self._pages(folder, Delimiter="/"):
            keys += [each["Key"] for each in page.get("Contents", [])]
            keys += [each["Prefix"] for each in page.get("CommonPrefixes", [])]
        return sorted({key.removeprefix(f"{self._prefix}{folder}/").rstrip("/") for key in keys} - {""})

    def _pages(self, folder: str, **options: Any) -> list[Any]:
        with self._errors(folder):
            lister = self._client.get_paginator("list_objects_v2")
            return list(lister.paginate(Bucket=self._bucket, Prefix=f"{self._prefix}{folder}/", **options))

    def failure(self, error: Exception) -> ConnectionError:
        return ConnectionError(f"Cannot use the store {self.url}: {' '.join(str(error).split())}")

    @contextmanager
    def _errors(self, key: str) -> Iterator[None]:
        try:
            yield
        except (ClientError, BotoCoreError, Boto3Error) as error:
            code = error.response["Error"].get("Code") if isinstance(error, ClientError) else None
            if code in _MISSING:
                raise FileNotFoundError(f"{self.url}/{key} does not exist.") from None
            if code in _CONDITION_FAILED:
                raise FileExistsError(f"{self.url}/{key} was written by another process.") from None
            raise self.failure(error) from None
