"""Usage: grpc_server.py PLAIN_ADDRESS TLS_ADDRESS CERT KEY SECONDS. Prints a line as each call falls quiet."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
from google.protobuf.wrappers_pb2 import BytesValue

plain, tls, cert, key, seconds = sys.argv[1:]


def unary(*_):
    os.write(1, b"quiet\n")
    time.sleep(float(seconds))
    return BytesValue(value=b"last")


def stream(*_):
    yield BytesValue(value=b"first ")
    yield unary()


methods = {
    "Unary": grpc.unary_unary_rpc_method_handler(unary, response_serializer=BytesValue.SerializeToString),
    "Stream": grpc.unary_stream_rpc_method_handler(stream, response_serializer=BytesValue.SerializeToString),
}
server = grpc.server(ThreadPoolExecutor(64), [grpc.method_handlers_generic_handler("Quiet", methods)])
server.add_insecure_port(plain)
server.add_secure_port(tls, grpc.ssl_server_credentials([(Path(key).read_bytes(), Path(cert).read_bytes())]))
server.start()
os.write(1, b"listening\n")
sys.stdin.read()
