"""Usage: client.py requests|httpx|grpcio CA [CERT KEY]. driver_test.go describes the commands."""

import io
import ssl
import sys
import threading
from pathlib import Path
from urllib.parse import urlsplit

kind, ca, *pair = sys.argv[1:]


class Requests:
    def __init__(self):
        import requests

        self.pool = requests.Session()
        self.pool.verify, self.pool.cert = ca, tuple(pair) or None

    def call(self, method, url, body, write):
        with self.pool.request(method, url, data=body, stream=True) as response:
            for chunk in response.iter_content(None if response.raw.chunked else 1 << 16):
                write(chunk)
            return response.status_code, "-"


class HTTPX:
    def __init__(self):
        import httpx

        context = ssl.create_default_context(cafile=ca)
        if pair:
            context.load_cert_chain(*pair)
        # Its default of 5 s would measure how busy the machine is.
        self.pool = httpx.Client(http2=True, verify=context, timeout=None)

    def call(self, method, url, body, write):
        # As a file: given bytes, it copies all that is left for each frame.
        with self.pool.stream(method, url, content=body and io.BytesIO(body)) as response:
            tls = response.extensions["network_stream"].get_extra_info("ssl_object")
            serial = tls.getpeercert()["serialNumber"]
            for chunk in response.iter_bytes():
                write(chunk)
            return response.status_code, serial


class GRPCIO:
    pool = None

    def call(self, _method, url, body, write):
        import grpc
        from google.protobuf.wrappers_pb2 import BytesValue

        url, body, size = urlsplit(url), body or b"", 1 << 20
        if not self.pool:
            pems = [Path(path).read_bytes() for path in (ca, *reversed(pair))]
            self.pool = grpc.secure_channel(url.netloc, grpc.ssl_channel_credentials(*pems))
        messages = (BytesValue(value=body[at : at + size]) for at in range(0, len(body) or 1, size))
        for message in self.pool.stream_stream(url.path, BytesValue.SerializeToString, BytesValue.FromString)(messages):
            write(message.value)
        return 200, "-"  # Any status but OK has raised.


def run(client, name, method, url, upload, output):
    try:
        body = None if upload == "-" else Path(upload).read_bytes()
        with open(output, "wb", buffering=0) as file:
            answer = "%d %s" % client.call(method, url, body, file.write)
    except Exception as error:
        answer = "0 - " + " ".join(repr(error).split())
    with printing:
        print(name, answer, flush=True)


printing = threading.Lock()
new = {"requests": Requests, "httpx": HTTPX, "grpcio": GRPCIO}[kind]
client = new()
for line in sys.stdin:
    if line == "reset\n":
        if client.pool:
            client.pool.close()
        client = new()
    else:
        threading.Thread(target=run, args=(client, *line.split()), daemon=True).start()
