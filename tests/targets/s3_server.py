"""A real S3-compatible server on loopback. Ask for the fixture `s3`, and call `s3.use(bench)`."""

import contextlib
import hashlib
import hmac
import http.client
import os
import secrets
import subprocess
import time
from pathlib import Path
from urllib.parse import quote, urlencode
from xml.etree import ElementTree

from tests.e2e.jobs import PATIENCE_SECONDS, wait_until
from tests.e2e.ports import free_ports

HERE = Path(__file__).resolve().parent
REGION = "test-region-1"


def _sha256(data):
    return hashlib.sha256(data).hexdigest()


class S3Server:
    """Has one bucket. It keeps its objects and its port from `stop` to `start`."""

    bucket = "training"
    url = f"s3://{bucket}/runs"  # For --storage.

    def __init__(self, folder):
        self._folder = folder
        self._process = None
        self.key_id, self.secret = secrets.token_hex(8), f"{secrets.token_hex(12)}/+:x"
        self.address = f"127.0.0.1:{free_ports(1)[0]}"
        self.endpoint = f"http://{self.address}"

    def variables(self):
        """They also hide whatever the user who runs the tests has set up for AWS."""
        return {name: "" for name in os.environ if name.startswith("AWS_")} | {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_REGION": REGION,
            "AWS_ACCESS_KEY_ID": self.key_id,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def use(self, bench):
        """Gives the bench's programs the keys, and returns the flags that choose this storage."""
        bench.set_variables(**self.variables())
        return ["--storage", self.url]

    def start(self):
        prepare = [HERE.parents[1] / "tools/setup/prepare", "environment"]
        prefix = subprocess.check_output([*prepare, HERE / "s3/environment.yml"], text=True).strip()
        log = self._folder / "log"
        with log.open("w") as output:
            self._process = subprocess.Popen(
                [f"{prefix}/bin/minio", "server", "--address", self.address, self._folder / "data"],
                env={
                    "HOME": str(self._folder),
                    "MINIO_ROOT_USER": self.key_id,
                    "MINIO_ROOT_PASSWORD": self.secret,
                    "MINIO_SITE_REGION": REGION,
                    "MINIO_DOMAIN": "localhost",  # For a bucket that is named in the host.
                    "MINIO_UPDATE": "off",
                    "MINIO_CALLHOME_ENABLE": "off",
                    "MINIO_BROWSER": "off",
                    "MINIO_CI_CD": "on",  # It then reserves less memory.
                },
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

        def has_bucket():
            assert self._process.poll() is None, log.read_text()
            with contextlib.suppress(ConnectionError):
                return self.request("PUT")[0] in (200, 409)
            return False

        wait_until(has_bucket, "the storage")

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def request(self, method, key="", query=None, body=b"", service="s3"):
        """Returns the status and the body. It shares no code with the client that is tested."""
        path = quote(f"/{self.bucket}/{key}") if service == "s3" else "/"
        query = urlencode(sorted((query or {}).items()), quote_via=quote)
        now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        headers = {"host": self.address, "x-amz-content-sha256": _sha256(body), "x-amz-date": now}
        names, scope = ";".join(headers), f"{now[:8]}/{REGION}/{service}/aws4_request"
        lines = [f"{name}:{value}" for name, value in headers.items()]
        canonical = "\n".join([method, path, query, *lines, "", names, _sha256(body)])
        signed = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{_sha256(canonical.encode())}"
        signature = f"AWS4{self.secret}".encode()
        for part in [*scope.split("/"), signed]:
            signature = hmac.digest(signature, part.encode(), "sha256")
        headers["authorization"] = (
            f"AWS4-HMAC-SHA256 Credential={self.key_id}/{scope}, "
            f"SignedHeaders={names}, Signature={signature.hex()}"
        )
        if service != "s3":
            headers["content-type"] = "application/x-www-form-urlencoded"
        connection = http.client.HTTPConnection(self.address, timeout=PATIENCE_SECONDS)
        with contextlib.closing(connection):
            connection.request(method, f"{path}?{query}", body, headers)
            reply = connection.getresponse()
            return reply.status, reply.read()

    def objects(self, prefix="runs/"):
        """The ETag of each object, by the rest of its key."""
        found, query = {}, {"list-type": 2, "prefix": prefix}
        while True:
            status, body = self.request("GET", query=query)
            assert status == 200, body
            page = ElementTree.fromstring(body)
            for entry in page.iterfind("{*}Contents"):
                found[entry.findtext("{*}Key").removeprefix(prefix)] = entry.findtext("{*}ETag")
            if page.findtext("{*}IsTruncated") != "true":
                return found
            query["continuation-token"] = page.findtext("{*}NextContinuationToken")

    def read(self, key):
        """None if there is no such object."""
        status, body = self.request("GET", key)
        assert status in (200, 404), body
        return body if status == 200 else None

    def write(self, key, data):
        status, body = self.request("PUT", key, body=data)
        assert status == 200, body

    def temporary_keys(self):
        form = b"Action=AssumeRole&Version=2011-06-15"
        status, body = self.request("POST", body=form, service="sts")
        assert status == 200, body
        keys = ElementTree.fromstring(body).find(".//{*}Credentials")
        return {
            "AWS_ACCESS_KEY_ID": keys.findtext("{*}AccessKeyId"),
            "AWS_SECRET_ACCESS_KEY": keys.findtext("{*}SecretAccessKey"),
            "AWS_SESSION_TOKEN": keys.findtext("{*}SessionToken"),
        }

    def checkpoints(self, run_name):
        keys = self.objects(f"runs/{run_name}/checkpoints/iteration_")
        return sorted(int(key.partition("/")[0]) for key in keys if key.endswith("/manifest.json"))


def serve(tmp_path_factory):
    server = S3Server(tmp_path_factory.mktemp("s3"))
    try:
        server.start()
        yield server
    finally:
        server.stop()
