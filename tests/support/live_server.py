"""A camera on 127.0.0.1, which sends MPEG-TS at a steady pace over HTTP without a length, or over RTSP."""

import contextlib
import re
import socket
import struct
import threading
import time

PACKET_BYTES = 7 * 188
SDP = b"v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nt=0 0\r\nm=video 0 RTP/AVP 33\r\na=control:track\r\n"


class LiveServer:
    """Each connection gets the next of the clips, which are pairs of bytes and seconds. Then none is accepted."""

    def __init__(self, scheme, clips):
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"{scheme}://127.0.0.1:{self.listener.getsockname()[1]}/live"
        self.requests = []
        self.connections = 0
        threading.Thread(target=self.serve, args=(scheme, clips), daemon=True).start()

    def close(self):
        with contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)

    def serve(self, scheme, clips):
        with contextlib.suppress(OSError), self.listener:
            for data, seconds in clips:
                client, _ = self.listener.accept()
                self.connections += 1
                with contextlib.suppress(OSError), client:
                    if data:
                        (self.answer_rtsp if scheme == "rtsp" else self.answer_http)(client)
                        self.send(client, scheme, data, seconds)

    def answer_http(self, client):
        self.requests.append(client.recv(4096))
        client.sendall(b"HTTP/1.0 200 OK\r\n\r\n")

    def answer_rtsp(self, client):
        while request := client.recv(4096):
            self.requests.append(request)
            head = b"RTSP/1.0 200 OK\r\nCSeq: %s\r\nSession: 1\r\n" % re.findall(rb"CSeq: (\d+)", request)[0]
            if request.startswith(b"SETUP"):
                head += b"Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
            body = SDP if request.startswith(b"DESCRIBE") else b""
            client.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
            if request.startswith(b"PLAY"):
                return

    def send(self, client, scheme, data, seconds):
        began = time.monotonic()
        for number, start in enumerate(range(0, len(data), PACKET_BYTES)):
            due, packet = seconds * start / len(data), data[start : start + PACKET_BYTES]
            time.sleep(max(began + due - time.monotonic(), 0))
            if scheme == "rtsp":
                header = b"$", 0, 12 + len(packet), 0x80, 33, number % 65536, int(due * 90000), 1
                packet = struct.pack(">cBHBBHII", *header) + packet
            client.sendall(packet)
        client.shutdown(socket.SHUT_WR)
        while client.recv(4096):
            pass
